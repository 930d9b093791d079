"""A training loop never calls `backward()`, or never steps its optimizer.

The loop runs, the loss is printed, and no weight changes. A common cause is `loss.backward` or `optimizer.step`
written without its parentheses, which is reported for `zero_grad`, `eval` and `train` too.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(10, 8, 4):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(10, 8, 4):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
```

## Fix

Add the missing call. It is not marked safe, because the weights start to change.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead
from torchwise.engine.instances import Instance
from torchwise.library.events import Finished
from torchwise.library.optim import OPTIMIZER, SCALER
from torchwise.library.training.schedulers import SCHEDULER
from torchwise.project import reads
from torchwise.rules import edits, statements, syntax
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.training.timeline import Act, Kind, Timeline, timeline_of
from torchwise.rules.wording import named

RULE = Rule("TW620", "incomplete-training-loop", __doc__)
_METHODS = frozenset({
    "torch.Tensor.backward", f"{OPTIMIZER}.step", f"{OPTIMIZER}.zero_grad", f"{SCHEDULER}.step", f"{SCALER}.update",
    "torch.nn.Module.zero_grad", "torch.nn.Module.eval", "torch.nn.Module.train",
})  # fmt: skip


@RULE.on(AttributeRead, to_api(*_METHODS))
def _uncalled(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    if event.at.is_discarded:
        message = f"`{event.name}` is not called here, so this statement does nothing."
        fix = edits.fix("Call it", edits.suffix(event.at, "()"), safe=False)
        yield Report(WARNING, message, event.at, fixes=[fix], raises=False, is_intrinsic=True)


def _is_written(judge: Judge, act: Act, pattern: str) -> bool:
    """A branch that is not followed may hold the call, so the text of the files involved is asked."""
    paths = {place.file.path for place in (act.at, *act.callers)}
    return any(judge.it.reads.ask(reads.file_matches, path, pattern) for path in paths)


def _never_steps(timeline: Timeline, clear: Act, judge: Judge) -> Report | None:
    name = syntax.receiver_text(clear.at)
    steps = timeline.of(Kind.STEP)
    if name is None or timeline.is_stepped(clear.subject) or not all(step.is_whole for step in steps):
        return None
    passes = (act for act in timeline.of(Kind.BACKWARD) if act.turns == clear.turns and act.goes_with(clear))
    backward = next((act for act in passes if act.position > clear.position and act.tensors & clear.tensors), None)
    if backward is None or timeline.of(Kind.READ) or any(step.tensors & clear.tensors for step in steps):
        return None
    if _is_written(judge, clear, rf"{re.escape(name)}\.step\b|step\({re.escape(name)}"):
        return None
    line = f"{name}.step()"
    is_plain = syntax.share_scope(clear.at, backward.at) and backward.scaler is None and not timeline.of(Kind.CLIP)
    fix = edits.fix(
        f"Add `{line}`", statements.insert_after(backward.at.statement, line) if is_plain else None, safe=False
    )
    message = f"Nothing calls `{line}`, so these gradients are never applied."
    return Report(WARNING, message, backward.at, [(clear.at, "The optimizer only clears them")], [fix], raises=False)


def _never_backward(timeline: Timeline, clear: Act, judge: Judge) -> Report | None:
    steps = (act for act in timeline.after(clear, Kind.STEP) if act.subject is clear.subject)
    step = next((act for act in steps if act.turns == clear.turns and not act.call.values()), None)
    if step is None or timeline.of(Kind.BACKWARD) or timeline.of(Kind.READ):
        return None
    has_run = any(run.turns == step.turns and run.has_grad for run in timeline.of(Kind.RUN))
    if not has_run or _is_written(judge, step, r"backward|\.grad\b"):
        return None
    optimizer = named(syntax.receiver_text(step.at), "the optimizer")
    message = f"Nothing calls `backward()`, so {optimizer} has no gradients to apply."
    return Report(WARNING, message, step.at, [(clear.at, "The gradients are cleared here")], raises=False)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline = timeline_of(judge)
    first = {clear.subject: clear for clear in reversed(timeline.of(Kind.CLEAR)) if clear.turns}
    for optimizer, clear in first.items():
        if not isinstance(optimizer, Instance) or not optimizer.is_a(OPTIMIZER):
            continue
        if any(act.may_touch(clear) and (act.turns or act.subject) for act in timeline.of(Kind.UNSEEN)):
            continue
        if report := _never_steps(timeline, clear, judge) or _never_backward(timeline, clear, judge):
            yield report
