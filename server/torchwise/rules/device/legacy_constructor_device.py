"""`torch.FloatTensor` or one of its kin is given a `device` that may be a GPU.

These constructors make CPU tensors only, so torch raises "legacy constructor expects device type: cpu". The code
passes every test on the CPU.

## Bad

```python
import torch

def indices(rows, like: torch.Tensor):
    return torch.LongTensor(rows, device=like.device)
```

## Good

```python
import torch

def indices(rows, like: torch.Tensor):
    return torch.LongTensor(rows).to(like.device)
```

## Fix

Make the tensor first, and then move it. This is safe: on the CPU nothing changes.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.devices import device_of
from torchwise.library.facts import dtypes
from torchwise.rules import edits, syntax
from torchwise.rules.rule import AGREED, ERROR, WARNING, Judge, Report, Rule, to_api
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW117", "legacy-constructor-device", __doc__)
_CONSTRUCTORS = frozenset(f"torch.{name}" for name in dtypes.LEGACY)


@RULE.on(Called, to_api(*_CONSTRUCTORS))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    call = event.call
    given = call.kwargs.get("device")
    if given is None:
        return
    source, keyword = call.source(given), syntax.keyword(call.at, "device")
    device = device_of(judge.it, given, source)
    if device.is_cpu:
        judge.evidence.add((AGREED, call.at))
    if not device.is_gpu and not device.follows:
        return
    removed = edits.remove_argument(call.at, keyword) if keyword else None
    moved = edits.suffix(call.at, f".to({source.text})") if source else None
    fix = edits.fix("Make it, and then move it", removed and moved and [*removed, *moved], safe=True)
    message = (
        f"{sentence(callee(call.at, 'this constructor'))} makes CPU tensors only, so it raises for a GPU `device`."
    )
    yield Report(ERROR if device.is_gpu else WARNING, message, call.at, fixes=[fix], doubt=(AGREED, call.at))
