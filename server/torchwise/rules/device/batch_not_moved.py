"""A batch comes from a `DataLoader` on the CPU, and meets a model or tensor on a GPU.

A loader never moves its batches, not even with `pin_memory=True`. `DataParallel` does move its inputs, and is
not reported.

## Bad

```python
import torch
from torch.utils.data import DataLoader

model = torch.nn.Linear(4, 2).cuda()
for batch in DataLoader(torch.randn(8, 4), batch_size=4):
    model(batch)
```

## Good

```python
import torch
from torch.utils.data import DataLoader

model = torch.nn.Linear(4, 2).cuda()
for batch in DataLoader(torch.randn(8, 4), batch_size=4):
    model(batch.cuda())
```

## Fix

Move the batch where it enters the model. This is safe: on the CPU nothing changes.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.place import Place
from torchwise.library.events import DevicesMeet
from torchwise.library.facts.device import How, Origin
from torchwise.library.nn.stack import module_calls
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.device.blame import device, host_origin, mismatch, move_here, where
from torchwise.rules.device.device_text import device_text
from torchwise.rules.rule import Judge, Report, Rule
from torchwise.rules.wording import callee, quoted, sentence

RULE = Rule("TW105", "batch-not-moved", __doc__)


@RULE.on(DevicesMeet)
def _check(event: DevicesMeet, judge: Judge) -> Iterator[Report]:
    origin = host_origin(event, judge, How.BATCH)
    if origin is None:
        return
    why = f"a batch from the loader on {judge.line(origin.at)}"
    notes = [(origin.at, "A loader gives its batches on the CPU")]
    report = mismatch(event, why, notes, [move_here(event)], event.op.at)
    for _, call in module_calls(judge.it)[:1]:
        source = _batch_argument(call, origin)
        # The mistake is where the batch enters the model.
        if source is not None and (call.at != report.at or _is_given_model(call.at)):
            name = quoted(source, "the input")
            text = None if _is_given_model(call.at) else device_text(event.op, event.other, call.at)
            text = text or f"next({callee(call.at, '').strip('`')}.parameters()).device"
            changes = edits.suffix(source, f".to({text})") if "next(." not in text else None
            report.message = f"{sentence(name)} is on the CPU ({why}), but the model {where(device(event.other))}."
            report.notes = [(report.at if call.at != report.at else None, "They meet here"), *report.notes]
            report.fixes = [edits.fix(f"Move {name} to `{text}`", changes, safe=True)]
            report.at = report.cause = call.at
    yield report


def _is_given_model(call: Place) -> bool:
    """A helper that is passed its model, and no device, may get a model on the CPU from another caller."""
    function = syntax.function_around(call)
    if function is None or not isinstance(function.node, ast.FunctionDef):
        return False
    names = [parameter.arg for parameter in function.node.args.args]
    return callee(call, "").strip("`") in names and not any("device" in name for name in names)


def _batch_argument(call: Call, origin: Origin) -> Place | None:
    batches = (value for value in call.values() if isinstance(value, Tensor) and value.facts.device.origin == origin)
    return next((call.source(batch) for batch in batches), None)
