"""A loader with `pin_memory=True` gets samples that are already on a GPU, or such a tensor is pinned.

Pinning prepares host memory for a fast copy, so it raises "cannot pin 'torch.cuda.FloatTensor' only dense CPU
tensors can be pinned". Only a machine with a GPU pins at all.

## Bad

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

rows = torch.randn(8, 4).cuda()
loader = DataLoader(TensorDataset(rows), batch_size=4, pin_memory=True)
```

## Good

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

rows = torch.randn(8, 4).cuda()
loader = DataLoader(TensorDataset(rows), batch_size=4)
```

## Fix

Turn pinning off. This is safe: it changes nothing but speed.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.loading.events import Sampled
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.data.loaders import on_batches, set_option, tensors_in
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, to_api

RULE = Rule("TW702", "pinning-gpu-samples", __doc__)


@on_batches(RULE)
def _check(event: Sampled, judge: Judge) -> Iterator[Report]:
    options = event.options
    devices = [tensor.facts.device for tensor in tensors_in(event.batches)]
    device = next((device for device in devices if device.kind == "cuda"), None)
    if device is None or not options.truth("pin_memory"):
        return
    message = f"This loader's batches are already on {device}, and `pin_memory=True` can pin only CPU tensors."
    notes = [(device.origin.at if device.origin else None, "The data goes to the GPU here")]
    fix = edits.fix("Turn pinning off", set_option(options.call, "pin_memory", "False"), safe=True)
    yield Report(WARNING, message, options.at, [*notes, (event.at, "It fails when this starts")], [fix])


@RULE.on(Called, to_api("torch.Tensor.pin_memory"))
def _check_tensor(event: Called, judge: Judge) -> Iterator[Report]:
    tensor = getattr(event.callee, "receiver", None)
    if isinstance(tensor, Tensor) and (device := tensor.facts.device).kind == "cuda":
        notes = [(device.origin.at if device.origin else None, "It goes to the GPU here")]
        yield Report(
            ERROR, f"This tensor is already on {device}, and only CPU tensors can be pinned.", event.call.at, notes
        )
