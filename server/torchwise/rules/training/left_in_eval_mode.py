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

from torchwise.engine.classes import Instance
from torchwise.library.events import Finished
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.training.layers import layer_kind, mode_dependent
from torchwise.rules.training.modes import contains, set_mode, training_step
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
        if is_same_model and is_apart and other.at != run.at and switch.is_sure_with(other):
            return training_step(timeline, other) is None
    return False


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline, settled = timeline_of(judge), set()
    for run in timeline.of(Kind.RUN) if timeline.of(Kind.EVAL) else ():
        step = None if run.subject in settled else training_step(timeline, run)
        switch = step and _last_eval(timeline, run, step)
        if step is None or switch is None:
            continue
        settled.add(run.subject)
        if not _was_for_evaluation(timeline, switch, run):
            continue
        effect = "any dropout off and BatchNorm frozen"
        if isinstance(run.subject, Instance):
            kinds = {layer_kind(layer) for layer in mode_dependent(judge, run.subject)}
            if not kinds:
                continue
            effect = " and ".join("dropout off" if kind == "dropout" else "BatchNorm frozen" for kind in sorted(kinds))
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
        yield Report(WARNING, message, run.at, notes, [set_mode(run, "train")], switch.at, raises=False)
