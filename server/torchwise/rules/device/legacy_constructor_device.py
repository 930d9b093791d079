"""`torch.FloatTensor` or one of its kin is given a `device` that may be a GPU, or a tensor that is on one.

These constructors make CPU tensors only, so torch raises "legacy constructor expects device type: cpu" or "expected
TensorOptions". The code passes every test on the CPU.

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

Make the tensor first, and then move it. This is safe: on the CPU nothing changes. A tensor needs no constructor, but
leaving it out is not marked safe, as later code may count on the CPU.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library import process
from torchwise.library.devices import device_of
from torchwise.library.facts import dtypes
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, syntax
from torchwise.rules.device.blame import may_be_gpu_untested, origin_note, where
from torchwise.rules.rule import AGREED, ERROR, WARNING, Judge, Report, Rule, to_api
from torchwise.rules.wording import callee, quoted, sentence

RULE = Rule("TW117", "legacy-constructor-device", __doc__)
_CONSTRUCTORS = frozenset(f"torch.{name}" for name in dtypes.LEGACY)


@RULE.on(Called, to_api(*_CONSTRUCTORS))
def _check_data(event: Called, judge: Judge) -> Iterator[Report]:
    call, data = event.call, event.call.get(0)
    if not isinstance(data, Tensor) or len(call.args) > 1 or call.kwargs or not data.shape.has_dimensions:
        return
    device, source = data.facts.device, call.source(data)
    if device.is_cpu:
        judge.evidence.add((AGREED, call.at))
    if device.is_gpu or may_be_gpu_untested(device, judge.it):
        name = quoted(source, "its argument")
        message = f"{sentence(name)} {where(device)}, but {callee(call.at, 'this constructor')} takes CPU tensors only."
        bare = edits.replace(call.at, source.text) if source and dotted_name(source.node) else None
        fix = edits.fix("Use the tensor as it is", bare, safe=False)
        notes = [origin_note(name, device.origin, device)]
        yield Report(ERROR if device.is_gpu else WARNING, message, call.at, notes, [fix], doubt=(AGREED, call.at))


@RULE.on(Called, to_api(*_CONSTRUCTORS, "torch.Tensor"))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    call = event.call
    given = call.kwargs.get("device")
    if given is None or (event.callee.api == "torch.Tensor" and not process.default_device(judge.it).is_cpu):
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
