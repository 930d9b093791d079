"""A model is put in eval mode to be evaluated, and then trains on without going back to training mode.

From then on dropout is off and BatchNorm stops updating its statistics, with no error. A model that is trained in
eval mode from the start is taken to be so on purpose, and one without such layers is not reported.

## Bad

```python
import torch

model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(3):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        print(model(torch.randn(8, 4)).square().mean())
```

## Good

```python
import torch

model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(3):
    model.train()
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        print(model(torch.randn(8, 4)).square().mean())
```

## Fix

Call `train()` before the training pass. It is not marked safe, because it also wakes layers that were put in eval
mode on purpose.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.instances import Instance
from torchwise.library.events import Finished
from torchwise.library.nn import members
from torchwise.rules import syntax
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.training.branches import tests_before
from torchwise.rules.training.layers import layer_kind, mode_dependent
from torchwise.rules.training.modes import contains, is_same, set_mode, training_step
from torchwise.rules.training.timeline import Act, Kind, Timeline, timeline_of
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW603", "left-in-eval-mode", __doc__)


def _may_wake(act: Act, run: Act) -> bool:
    if act.kind is Kind.UNSEEN:
        return act.reaches(run.subject) or (isinstance(run.subject, Instance) and bool(act.tensors))
    return act.subject is None or contains(act.subject, run.subject) or contains(run.subject, act.subject)


def _last_eval(timeline: Timeline, run: Act, step: Act) -> Act | None:
    """An `eval()` that is still in force, on some path, when the module runs."""
    for switch in timeline.before(run, Kind.EVAL):
        if contains(switch.subject, run.subject) and switch.goes_with(step):
            since = timeline.between(switch, run, Kind.TRAIN, Kind.UNSEEN)
            return None if any(_may_wake(act, run) for act in since) else switch
    return None


def _was_for_evaluation(timeline: Timeline, switch: Act, run: Act) -> bool:
    for other in timeline.between(switch, run, Kind.RUN):
        is_apart = other.has_grad is False or other.turns != run.turns
        is_same_model = contains(switch.subject, other.subject) or contains(other.subject, switch.subject)
        if is_same_model and is_apart and switch.is_sure_with(other):
            return training_step(timeline, other) is None
    return False


def _ends_every_turn(timeline: Timeline, switch: Act, run: Act) -> bool:
    """Whether the same training pass ran before it, so that only the first turn of their loop is in training mode."""
    if not switch.turns or switch.loops != run.loops[: len(switch.loops)] or tests_before(switch):
        return False
    is_earlier_turn = not run.is_within(switch)
    earlier = (act for act in timeline.before(switch, Kind.RUN) if act.at == run.at and act.subject is run.subject)
    return is_earlier_turn and any(act.is_within(switch) and act.layers for act in earlier)


def _can_follow(switch: Act, run: Act) -> bool:
    """Outside a shared loop, two unrelated tests may select a program's task: to evaluate, or to train."""
    return switch.is_sure_with(run) or run.is_sure_with(switch) or not set(switch.loops).isdisjoint(run.loops)


def _is_new_stage(switch: Act, run: Act, step: Act) -> bool:
    """Whether a new optimizer trains only part of the model, as a linear probe does."""
    if not isinstance(step.subject, Instance) or not isinstance(run.subject, Instance):
        return False
    return step.subject.born > switch.time and not step.tensors.issuperset(members.parameters(run.subject))


def _is_chosen(switch: Act, run: Act) -> bool:
    """`eval()` in one branch and `train()` in the other, once above the loop that trains, picks the mode for it."""
    if switch.turns or not run.turns or not syntax.share_scope(switch.at, run.at):
        return False
    return any(".train()" in other for _, other in syntax.alternatives(switch.at))


def _optimizes_input(step: Act) -> bool:
    """As an attack or a style transfer does, through a model that stays as it is."""
    return bool(step.tensors) and not any(tensor.is_parameter for tensor in step.tensors)


def _effect(timeline: Timeline, switch: Act, run: Act, judge: Judge) -> str:
    """A model's method may run its parts one by one, so all that run in this turn count."""
    if not isinstance(run.subject, Instance):
        return "any dropout off and BatchNorm frozen"
    parts = {act.subject for act in timeline.of(Kind.RUN) if act.turns == run.turns and act.has_grad is not False}
    modules = [part for part in parts if isinstance(part, Instance) and contains(switch.subject, part)]
    kinds = {layer_kind(layer) for module in modules for layer in mode_dependent(judge, module)}
    return " and ".join("dropout off" if kind == "dropout" else "BatchNorm frozen" for kind in sorted(kinds))


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline, settled = timeline_of(judge), set()
    for run in timeline.of(Kind.RUN) if timeline.of(Kind.EVAL) else ():
        step = None if run.subject in settled else training_step(timeline, run)
        switch = step and _last_eval(timeline, run, step)
        if step is None or switch is None or _optimizes_input(step):
            continue
        settled.add(run.subject)
        is_accident = _was_for_evaluation(timeline, switch, run) or _ends_every_turn(timeline, switch, run)
        is_accident = is_accident and _can_follow(switch, run) and not _is_new_stage(switch, run, step)
        effect = _effect(timeline, switch, run, judge) if is_accident and not _is_chosen(switch, run) else ""
        if not effect:
            continue
        message = (
            f"{sentence(callee(run.at, 'this model'))} is still in eval mode from {judge.line(switch.at)}, "
            f"so it trains with {effect}."
        )
        outer = next((call for call in switch.callers if call not in run.callers), None)
        woken = next((act.at for act in timeline.before(switch, Kind.TRAIN) if _may_wake(act, run)), None)
        notes = [
            (switch.at, "Nothing undoes this"),
            (outer, "This call leaves the model in eval mode"),
            (woken, "This does not run again in time"),
        ]
        fix = set_mode(run, "train") if is_same(run.subject, switch.subject) else None
        yield Report(WARNING, message, run.at, notes, [fix], switch.at, raises=False)
