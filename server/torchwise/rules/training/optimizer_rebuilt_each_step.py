"""An optimizer that keeps state is built anew for every step.

Its momentum and running averages start from nothing each time. Adam then moves every weight by the full learning
rate in the direction of its gradient's sign. Plain SGD keeps no state and is not reported, nor is an optimizer for
each epoch, fold or client.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
for batch in torch.randn(10, 8, 4):
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
for batch in torch.randn(10, 8, 4):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
```

## Fix

Build it once, before the loop. To change the rate, use a scheduler or write to `param_groups`. There is no
automatic fix, because its arguments may depend on the turn.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.instances import Instance
from torchwise.engine.scalars import constant
from torchwise.library.events import Finished
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.training.branches import tests_before
from torchwise.rules.training.timeline import Act, Kind, timeline_of

RULE = Rule("TW621", "optimizer-rebuilt-each-step", __doc__)


def _keeps_state(built: Act) -> bool:
    optimizer = built.subject
    if not isinstance(optimizer, Instance) or isinstance(optimizer.cls, Class) or optimizer.at != built.at:
        return False
    if optimizer.is_a("torch.optim.SGD"):
        return bool(constant(built.call.get(3, "momentum")))
    return not optimizer.is_a("torch.optim.LBFGS")


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline = timeline_of(judge)
    for built in timeline.of(Kind.HOLD):
        if not built.turns or not built.tensors or not _keeps_state(built):
            continue
        loop = built.loops[-1]
        uses = [act for act in timeline.after(built, Kind.STEP, Kind.LOAD, Kind.UNSEEN) if act.subject is built.subject]
        is_single = len(uses) == 1 and uses[0].kind is Kind.STEP and uses[0].turns == built.turns
        is_reloaded = any(act.is_within(built) for act in timeline.of(Kind.LOAD))
        if not is_single or is_reloaded or not loop.is_long or loop.turns < 2 or tests_before(built):
            continue
        if all(tensor.born < loop.mark.time for tensor in built.tensors):
            message = "This optimizer is built again for every step, so its momentum and averages are lost each time."
            notes = [(uses[0].at, "This is its only step"), (loop.at, "The loop that repeats it")]
            yield Report(WARNING, message, built.at, notes, raises=False)
