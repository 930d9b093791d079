"""A random generator's state is restored from a checkpoint that `map_location` has put on a GPU.

`map_location` moves every tensor in the file, but a generator's state must be on the CPU, even for a CUDA generator:
"RNG state must be a torch.ByteTensor".

## Bad

```python
import torch

def resume(path):
    checkpoint = torch.load(path, map_location="cuda")
    torch.set_rng_state(checkpoint["rng"])
```

## Good

```python
import torch

def resume(path):
    checkpoint = torch.load(path, map_location="cuda")
    torch.set_rng_state(checkpoint["rng"].cpu())
```

## Fix

Add `.cpu()`. This is safe: on the CPU it returns the same tensor.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.checkpoints.opaque import Loaded
from torchwise.library.devices import device_of
from torchwise.rules import edits
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW811", "rng-state-on-gpu", __doc__)
_SETTERS = frozenset({"torch.set_rng_state", "torch.random.set_rng_state", "torch.cuda.set_rng_state"})


@RULE.on(Called, to_api(*_SETTERS))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    state = event.call.get(0, "new_state")
    if not isinstance(state, Loaded) or state.is_moved:
        return
    load = state.load.call
    location = load.get(1, "map_location")
    if location is not None and device_of(judge.it, location).is_gpu:
        source = event.call.source(state)
        message = f"{sentence(quoted(source, 'this state'))} is loaded onto a GPU, but a generator needs it on the CPU."
        fix = edits.fix("Copy it to the CPU first", edits.suffix(source, ".cpu()"), safe=True)
        yield Report(WARNING, message, event.call.at, [(load.at, "`map_location` moves it here")], [fix])
