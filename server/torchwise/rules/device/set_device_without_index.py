"""`torch.cuda.set_device` is given a device that has no index.

Plain `"cuda"` means the current GPU, which is what this call chooses, so torch raises "Expected a torch.device with a
specified index".

## Bad

```python
import torch

device = torch.device("cuda")
torch.cuda.set_device(device)
```

## Good

```python
import torch

device = torch.device("cuda", 0)
torch.cuda.set_device(device)
```

## Fix

There is no automatic fix. Name the GPU, or leave the call out.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.devices import device_of, is_device_tested
from torchwise.rules.rule import ERROR, Judge, Report, Rule, to_api
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW122", "set-device-without-index", __doc__)


@RULE.on(Called, to_api("torch.cuda.set_device"))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    given = event.call.arg(0, "device")
    device = device_of(judge.it, given)
    is_spelt = device.spelled_at is not None and device.origin is None  # a tensor's device always has an index
    is_bare = device.kind == "cuda" and device.index is None and not device.leader
    if is_bare and is_spelt and not is_device_tested(judge.it):
        message = f"{sentence(quoted(event.call.source(given), 'this device'))} has no index, which `set_device` needs."
        yield Report(ERROR, message, event.call.at, [(device.spelled_at, "This names no GPU in particular")])
