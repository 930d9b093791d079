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

from collections.abc import Iterator

from torchwise.library.events import DevicesMeet
from torchwise.library.facts.device import How
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits
from torchwise.rules.device.blame import device, host_origin, mismatch, move_here, where
from torchwise.rules.rule import Judge, Report, Rule
from torchwise.rules.wording import quoted

RULE = Rule("TW105", "batch-not-moved", __doc__)


@RULE.on(DevicesMeet)
def _check(event: DevicesMeet, judge: Judge) -> Iterator[Report]:
    origin = host_origin(event, judge, How.BATCH)
    if origin is None:
        return
    report = mismatch(
        event,
        f"a batch from the loader on {judge.line(origin.at)}",
        [(origin.at, "A loader gives its batches on the CPU")],
        [move_here(event)],
        origin.at,
    )
    for _, call in judge.it.contexts.get("modules", ())[:1]:  # the mistake is where the batch enters the model
        given = next(
            (value for value in call.values() if isinstance(value, Tensor) and value.facts.device.origin == origin),
            None,
        )
        source, model = given and call.source(given), dotted_name(getattr(call.at.node, "func", call.at.node))
        if source and call.at != report.at:
            text = f"next({model}.parameters()).device"
            fix = edits.fix(
                f"Move {quoted(source, 'the batch')} to the model's device",
                edits.suffix(source, f".to({text})"),
                safe=True,
            )
            report.notes, report.at, report.fixes = (
                [(report.at, "They meet here"), *report.notes],
                call.at,
                [fix if model else None],
            )
            report.message = f"{quoted(source, 'The input')} is on the CPU (a batch from the loader on {judge.line(origin.at)}), but the model {where(device(event.other))}."
    report.cause = report.at
    yield report
