"""An optimizer steps twice, and nothing clears the gradients in between.

`backward()` adds to `.grad`. Without `zero_grad()`, each step applies the gradients of all earlier steps again, and
training slows down or diverges with no error. Updates written by hand (`w -= rate * w.grad`) are checked too.
Accumulating several backward passes for one step is not reported.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(10, 8, 4):
    model(batch).square().mean().backward()
    optimizer.step()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(10, 8, 4):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
```

## Fix

Clear the gradients once for each step. It is not marked safe, because it changes what the model learns.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.symbolic import Symbolic
from torchwise.library.events import Finished
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.training.recording import keep_timeline
from torchwise.rules.training.statements import insert_after, named, optimizer_text, tests_before
from torchwise.rules.training.timeline import Act, Kind, Timeline, timeline_of

RULE = Rule("TW601", "missing-zero-grad", __doc__)
keep_timeline(RULE)


def _follows_backward(timeline: Timeline, step: Act) -> bool:
    """Of the arguments that have a `step()`, the first one after a backward is the optimizer."""
    last = timeline.previous(step, Kind.BACKWARD, Kind.STEP)
    return last is not None and last.kind is Kind.BACKWARD


def _is_frameworks(backward: Act) -> bool:
    """`engine.backward(loss)` belongs to a framework, whose `step()` may clear the gradients."""
    return bool(getattr(backward.at.node, "args", ())) and not backward.tensors


def _repeat(timeline: Timeline, step: Act) -> Act | None:
    """The next step of the same optimizer. A step in a loop is its own, should only one turn reach it."""
    later = next((act for act in timeline.after(step, Kind.STEP) if act.subject is step.subject), None)
    if later is not None or not step.turns or not step.loops[-1].is_long or timeline.of(Kind.CLEAR):
        return later
    is_first = all(act.subject is not step.subject for act in timeline.before(step, Kind.STEP))
    is_periodic = any("%" in test.text.partition("\n")[0] for test in tests_before(step))
    is_quiet = not any(act.may_touch(step) for act in timeline.of(Kind.UNSEEN))
    is_outside = step.subject is not None and getattr(step.subject, "born", 0) < step.loops[-1].mark.time
    return step if is_first and is_periodic and is_quiet and is_outside else None


def _stale_backward(timeline: Timeline, step: Act, again: Act) -> Act | None:
    first = timeline.previous(step, Kind.BACKWARD)
    if first is None or _is_frameworks(first) or not first.goes_with(again):
        return None
    if again is step:
        return first
    if any(act.may_touch(step) for act in timeline.between(step, again, Kind.CLEAR, Kind.UNSEEN)):
        return None
    passes = timeline.between(step, again, Kind.BACKWARD)
    if isinstance(step.subject, Tensor):
        passes = [act for act in passes if step.subject in act.tensors]
    return next((act for act in passes if act.tensors & step.tensors), passes[-1] if passes else None)


def _clear(step: Act, backward: Act) -> Fix | None:
    name = optimizer_text(step)
    if name is None or isinstance(step.subject, Tensor):
        return None
    line = f"{name}.zero_grad()"
    if step.call.values() and step.scaler is None:  # a closure may run many times in one step
        is_visible = backward.at.file is step.at.file
        changes = edits.insert_before(backward.at.statement, line) if is_visible else None
    else:
        changes = insert_after(step.at.statement, line)
    return edits.fix(f"Add `{line}`", changes, safe=False)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline, reported = timeline_of(judge), set()
    for step in timeline.of(Kind.STEP):
        if step.subject is None or step.at in reported:
            continue
        if isinstance(step.subject, Symbolic) and not _follows_backward(timeline, step):
            continue
        again = _repeat(timeline, step)
        backward = again and _stale_backward(timeline, step, again)
        if again is None or backward is None:
            continue
        reported.add(step.at)
        by_hand = isinstance(step.subject, Tensor)
        whose = "this tensor" if by_hand else named(optimizer_text(step), "this optimizer")
        message = (
            f"Nothing clears the gradients of {whose} after this {'update' if by_hand else 'step'}, so the "
            f"`backward()` on {judge.line(backward.at)} adds to them and the next one applies them again."
        )
        elsewhere = next((act.at for act in timeline.of(Kind.CLEAR) if act.subject is step.subject), None)
        notes = [
            (backward.at, "This adds to the old gradients"),
            (elsewhere, "This does not run between the two steps"),
            (step.loops[-1].at if step.turns else None, "The loop that repeats it"),
        ]
        cause = backward.at if by_hand else step.at
        yield Report(WARNING, message, step.at, notes, [_clear(step, backward)], cause, raises=False)
