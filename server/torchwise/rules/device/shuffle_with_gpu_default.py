"""A `DataLoader` shuffles while the default device is a GPU.

The sampler draws its order with a CPU generator, but the tensor that it fills is now made on the GPU. torch raises
"Expected a 'cuda' device type for generator but found 'cpu'".

## Bad

```python
import torch
from torch.utils.data import DataLoader

torch.set_default_device("cuda")
for batch in DataLoader(range(8), shuffle=True):
    print(batch)
```

## Good

```python
import torch
from torch.utils.data import DataLoader

torch.set_default_device("cuda")
for batch in DataLoader(range(8), shuffle=True, generator=torch.Generator(torch.get_default_device())):
    print(batch)
```

## Fix

Give the loader a generator on the default device. It is not marked safe: the order no longer follows
`torch.manual_seed`.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library import process
from torchwise.library.events import Shuffled
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule

RULE = Rule("TW113", "shuffle-with-gpu-default", __doc__)


@RULE.on(Shuffled)
def _check(event: Shuffled, judge: Judge) -> Iterator[Report]:
    default, at = process.default_device(judge.it), event.loader.at
    if not default.is_gpu or default.origin is None or event.loader.partial or "generator" in event.loader.kwargs:
        return
    torch = syntax.spelling(at, "torch")
    changes = edits.set_keyword(at, "generator", f"{torch}.Generator({torch}.get_default_device())") if torch else None
    message = (
        "This loader shuffles with a CPU generator, "
        f"which fails once the default device is a GPU ({judge.line(default.origin.at)})."
    )
    notes = [(default.origin.at, "This makes the GPU the default"), (event.at, "It fails when this starts")]
    yield Report(
        ERROR, message, at, notes, [edits.fix("Give it a generator on the default device", changes, safe=False)]
    )
