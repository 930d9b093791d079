"""A learning-rate scheduler is stepped at the wrong moment, at the wrong pace, or never.

Stepped before the optimizer, it skips the first rate of the schedule. A schedule that is laid out in batches but
stepped once an epoch hardly leaves its start, and one whose length is the number of epochs, stepped on every batch,
is over within the first epoch. One that is never stepped, is built again on every turn, or belongs to an optimizer
that has been replaced, does not follow its schedule at all.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2)
for epoch in range(4):
    scheduler.step()
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2)
for epoch in range(4):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    scheduler.step()
```

## Fix

Move the scheduler's step. It is not marked safe, because the rates change.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.classes import Class
from torchwise.engine.events import Constructed
from torchwise.engine.heap import entries, learned
from torchwise.engine.instances import Instance
from torchwise.engine.loops import Loop
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.engine.values import Value
from torchwise.library.events import Finished
from torchwise.library.optim import HELD, OPTIONS
from torchwise.library.training.schedulers import ONE_CYCLE, PLATEAU, SCHEDULER, WITH_WARMUP
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED, assignment
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.training.branches import tests_before
from torchwise.rules.training.timeline import Act, Kind, Timeline, timeline_of

RULE = Rule("TW616", "scheduler-misplaced", __doc__)
_LENGTHS = {
    "CosineAnnealingLR": (1, "T_max"),
    "LinearLR": (3, "total_iters"),
    "OneCycleLR": (2, "total_steps"),
    "PolynomialLR": (1, "total_iters"),
    **dict.fromkeys(WITH_WARMUP, (2, "num_training_steps")),
}
_MEMORYLESS = ("torch.optim.lr_scheduler.ExponentialLR", "torch.optim.lr_scheduler.MultiplicativeLR")
"""Each of their steps scales the present rate, whichever instance takes it."""


@RULE.on(Constructed)
def _note(event: Constructed, judge: Judge) -> None:
    scheduler = event.instance
    if isinstance(scheduler, Instance) and scheduler.is_a(SCHEDULER) and not isinstance(scheduler.cls, Class):
        judge.recall(RULE, list[tuple[Instance, Call]]).append((scheduler, learned(scheduler, OPTIONS)))


def _after_training(tick: Act, step: Act) -> Fix | None:
    """Move the scheduler's step below the statement of its own block that leads to the optimizer's."""
    statement = tick.at.statement
    for call in (step.at, *reversed(step.callers)):
        place: Place | None = call.statement
        while place is not None and place.parent != statement.parent:
            place = place.parent
        if place is not None and isinstance(place.node, ast.stmt):
            return edits.fix("Step it after the optimizer", statements.move(statement, place, after=True), safe=False)
    return None


def _too_early(tick: Act, steps: list[Act], judge: Judge) -> Report | None:
    step = steps[0]
    if step.position < tick.position or not tick.turns or not step.is_within(tick) or tests_before(tick):
        return None
    if any(act.subject is None for act in timeline_of(judge).before(tick, Kind.STEP)):
        return None
    message = (
        f"The scheduler steps before the optimizer does ({judge.line(step.at)}), so the first learning rate of the "
        "schedule is skipped."
    )
    notes = [(step.at, "The optimizer first steps here")]
    return Report(WARNING, message, tick.at, notes, [_after_training(tick, step)], raises=False)


def _counts_to(loop: Loop, length: Place) -> bool:
    """Whether a loop is `for ... in range(length)`, or its form that counts from 1."""
    if not isinstance(loop.node, ast.For) or isinstance(length.node, ast.Constant):
        return False
    counted, text = loop.at.to(loop.node.iter), ast.unparse(length.node)
    arguments = [ast.unparse(node) for node in getattr(counted.node, "args", ())]
    return syntax.last_name(counted) == "range" and arguments in ([text], ["0", text], ["1", f"{text} + 1"])


def _counts_batches(length: Place, batches: Loop) -> bool:
    """Whether a length, or the variable that it names, is computed from `len` of what the loop goes through."""
    function = syntax.function_around(length)
    texts = [length.code]
    if isinstance(length.node, ast.Name):
        scope = ast.walk(function.node) if function else length.file.tree.body
        stores = filter(None, map(assignment, scope))
        texts += [ast.unparse(store.value) for store in stores if dotted_name(store.target) == length.text]
    source = getattr(batches.node, "iter", batches.node)
    names = {dotted_name(node) for node in ast.walk(source) if isinstance(node, ast.Name | ast.Attribute)}
    return any(f"len({name})" in text for name in names for text in texts)


def _wrong_pace(scheduler: Instance, options: Call, tick: Act, step: Act, judge: Judge) -> Report | None:
    kind = scheduler.cls.name.rpartition(".")[2]
    per_epoch = syntax.argument(options.at, 4, "steps_per_epoch") if scheduler.is_a(ONE_CYCLE) else None
    length = per_epoch or (syntax.argument(options.at, *_LENGTHS[kind]) if kind in _LENGTHS else None)
    if length is None or not tick.turns:
        return None
    notes = [(options.at, "The schedule's length is set here"), (step.at, "The optimizer steps here")]
    if len(step.turns) > len(tick.turns):
        is_in_batches = (per_epoch is not None and per_epoch.text != "1") or _counts_batches(length, step.loops[-1])
        if not is_in_batches or not step.is_within(tick):
            return None
        message = f"This `{kind}` is laid out in batches but stepped once an epoch, so it hardly leaves its start."
        fix = edits.fix(
            "Step it with the optimizer", statements.move(tick.at.statement, step.at.statement, after=True), False
        )
        return Report(WARNING, message, tick.at, notes, [fix], raises=False)
    if per_epoch or len(tick.turns) < 2 or tests_before(tick) or scheduler.born > tick.loops[-2].mark.time:
        return None
    if not _counts_to(tick.loops[-2], length) or _counts_to(tick.loops[-1], length) or tick.loops[-1].turns < 2:
        return None
    message = f"This schedule lasts `{length.text}` steps, one for each epoch, but it is stepped on every batch."
    fix = edits.fix(
        "Step it once an epoch", statements.move(tick.at.statement, tick.loops[-1].at, after=True), safe=False
    )
    return Report(WARNING, message, tick.at, notes, [fix], raises=False)


def _restarted(scheduler: Instance, options: Call, ticks: list[Act], optimizer: Value) -> Report | None:
    """It is made in a loop that its optimizer is not, and stepped only once."""
    tick = ticks[0]
    if len(ticks) > 1 or not tick.turns or not tick.loops[-1].is_long or tick.loops[-1].turns < 2:
        return None
    is_plain = not options.partial and options.get(None, "last_epoch") is None and scheduler.cls.name not in _MEMORYLESS
    if not is_plain or constant(options.get(1, "step_size")) == 1 or not isinstance(optimizer, Instance):
        return None
    if not optimizer.born < tick.loops[-1].mark.time < scheduler.born:
        return None
    message = "This scheduler is built again on every turn, so it never gets past its first step."
    return Report(WARNING, message, scheduler.at, [(tick.at, "This is its only step")], raises=False)


def _never_stepped(scheduler: Instance, timeline: Timeline, step: Act, judge: Judge) -> Report | None:
    """Its name must be written nowhere else, since a branch that is not followed may step it."""
    at = scheduler.at
    target = at.assigned_to.node if at.assigned_to and step.turns else None
    if not isinstance(target, ast.Name | ast.Attribute) or timeline.is_handed_over(scheduler):
        return None
    name = re.escape(target.id if isinstance(target, ast.Name) else target.attr)
    use = rf"\b{name}\b(?!{ASSIGNED}|\.[A-Z]|\.\w*(?:_lr|_dict)\()"
    questions = (reads.file_matches,) if isinstance(target, ast.Name) else (reads.file_matches, reads.program_matches)
    if any(judge.it.reads.ask(question, at.file.path, use) for question in questions):
        return None
    message = f"`{at.to(target).text}` is never stepped, so the learning rate never follows its schedule."
    return Report(WARNING, message, at, [(step.at, "Only the optimizer steps")], raises=False)


def _of_old_optimizer(timeline: Timeline, scheduler: Instance, old: Value, tick: Act, judge: Judge) -> Report | None:
    if not isinstance(old, Instance) or not tick.turns or timeline.is_handed_over(old):
        return None
    held = set(entries(old, HELD))
    steps = (act for act in timeline.of(Kind.STEP) if act.is_within(tick) and act.goes_with(tick))
    step = next((act for act in steps if held & act.tensors), None)
    if step is None or not isinstance(step.subject, Instance) or step.subject.born < scheduler.born:
        return None
    message = (
        f"This scheduler belongs to the optimizer from {judge.line(old.at)}, but the one from "
        f"{judge.line(step.subject.at)} does the training, so its learning rate never changes."
    )
    notes = [(scheduler.at, "The scheduler is made for the old optimizer"), (step.subject.at, "This replaces it")]
    return Report(WARNING, message, tick.at, notes, raises=False)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline = timeline_of(judge)
    for scheduler, options in judge.recall(RULE, list[tuple[Instance, Call]]):
        optimizer = options.arg(0, "optimizer")
        steps = [act for act in timeline.of(Kind.STEP) if act.subject is optimizer]
        ticks = [act for act in timeline.of(Kind.SCHEDULE) if act.subject is scheduler]
        report = None
        if ticks and not steps:
            report = _of_old_optimizer(timeline, scheduler, optimizer, ticks[0], judge)
        elif steps and not ticks:
            report = _never_stepped(scheduler, timeline, steps[0], judge)
        elif steps and not scheduler.is_a(PLATEAU) and not any(tick.call.values() for tick in ticks):
            is_one_place = len({tick.at for tick in ticks}) == 1
            report = _wrong_pace(scheduler, options, ticks[0], steps[0], judge) if is_one_place else None
            report = report or _restarted(scheduler, options, ticks, optimizer)
            if not scheduler.cls.name.endswith(WITH_WARMUP):  # its first rate is 0, and no loss
                report = report or _too_early(ticks[0], steps, judge)
        if report is not None:
            yield report
