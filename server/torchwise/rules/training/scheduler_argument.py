"""A scheduler's `step` lacks the metric that it needs, or gets one that it does not take.

`ReduceLROnPlateau.step()` raises without a metric. Every other scheduler reads its argument as the number of the
epoch, so a loss of 0.7 keeps it at the start of its schedule for ever.

## Bad

```python
import torch

optimizer = torch.optim.SGD(torch.nn.Linear(4, 1).parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
scheduler.step()
```

## Good

```python
import torch

optimizer = torch.optim.SGD(torch.nn.Linear(4, 1).parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
scheduler.step(0.7)
```

## Fix

Pass the validation metric, or drop the argument. Dropping it is not marked safe, because the rate starts to change.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchwise.engine.calls import Builtin
from torchwise.engine.classes import Class
from torchwise.engine.events import Called
from torchwise.engine.instances import Instance
from torchwise.engine.scalars import Plain
from torchwise.engine.values import Value
from torchwise.library.facts import dtypes
from torchwise.library.ops.scalars import Scalar
from torchwise.library.tensor import Tensor
from torchwise.library.training.schedulers import PLATEAU, SCHEDULER
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, to_api
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW617", "scheduler-argument", __doc__)
_STEPPED_IN_WHOLE_EPOCHS = ("StepLR", "MultiStepLR")


def _is_metric(value: Value, kind: str) -> bool:
    if isinstance(value, Tensor):
        return dtypes.is_float(value.facts.dtype) or value.grad.is_computed
    is_fraction = isinstance(value, Plain) and value.kind == "float"
    return is_fraction and (isinstance(value, Scalar) or kind in _STEPPED_IN_WHOLE_EPOCHS)


@RULE.on(Called, to_api(f"{SCHEDULER}.step"))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    callee, call = event.callee, event.call
    if not isinstance(callee, Builtin) or call.partial:
        return
    scheduler = callee.receiver
    if not isinstance(scheduler, Instance) or isinstance(scheduler.cls, Class):
        return
    name = syntax.receiver_text(call.at)
    if name and any(
        re.search(rf"\({re.escape(name)}(?:\.step)?[,)]", test) for test in syntax.conditions_around(call.at)
    ):
        return  # the code has asked what kind of scheduler it is
    kind, given = scheduler.cls.name.rpartition(".")[2], call.get(0, "metrics")
    notes = [(scheduler.at, "The scheduler is made here")]
    if scheduler.is_a(PLATEAU):
        if given is None:
            yield Report(ERROR, "`ReduceLROnPlateau.step` needs the metric that it watches.", call.at, notes)
    elif given is not None and _is_metric(given, kind):
        source = call.source(given)
        message = (
            f"{sentence(quoted(source, 'this argument'))} is taken for the number of the epoch: `{kind}` watches no "
            "metric, so it does not advance."
        )
        fix = edits.fix("Drop the argument", edits.replace(source, "") if source and call.args else None, safe=False)
        yield Report(WARNING, message, call.at, notes, [fix], raises=False)
