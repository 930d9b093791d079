"""A `GradScaler` is not used in its order: `scale(loss).backward()`, `unscale_` if needed, `step`, `update`.

A second `step` or `unscale_` for one optimizer before `update` raises, as does `unscale_` after `step`, and `step`
when nothing was ever scaled. Calling the optimizer's own `step()` after a scaled backward raises nothing, but
applies gradients that are still multiplied by the scale (65,536 at first).

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
for batch in torch.randn(10, 8, 4):
    optimizer.zero_grad()
    scaler.scale(model(batch).square().mean()).backward()
    scaler.step(optimizer)
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
for batch in torch.randn(10, 8, 4):
    optimizer.zero_grad()
    scaler.scale(model(batch).square().mean()).backward()
    scaler.step(optimizer)
    scaler.update()
```

## Fix

Add the missing call, or move the misplaced one. Adding `update()` or `scale()` is safe, because a scaler that is on
could only raise without them and one that is off ignores them. The other fixes change the updates.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.functions import Function
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.library.events import Finished
from torchwise.library.optim import OPTIMIZER
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix, Severity
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.training.scaling import is_enabled
from torchwise.rules.training.timeline import Act, Kind, Timeline, optimizer_text, timeline_of

RULE = Rule("TW613", "scaler-out-of-order", __doc__)


def _severity(earlier: Act, act: Act) -> Severity:
    return ERROR if is_enabled(act.scaler) and earlier.is_sure_with(act) and not act.path else WARNING


def _since_update(timeline: Timeline, act: Act) -> Act | None:
    """The optimizer's last step or unscaling by this scaler, if no update can have followed."""
    for earlier in timeline.before(act, Kind.STEP, Kind.UNSCALE):
        if earlier.subject is act.subject and earlier.scaler is act.scaler:
            since = timeline.between(earlier, act, Kind.UPDATE, Kind.UNSEEN)
            is_same_turn = earlier.turns == act.turns and earlier.at != act.at
            is_doubtful = is_same_turn and not (earlier.is_sure_with(act) or act.is_sure_with(earlier))
            return None if is_doubtful or any(other.reaches(act.scaler) for other in since) else earlier
    return None


def _first_step(timeline: Timeline, step: Act) -> Act:
    """The steps of several optimizers in one turn all miss the same update."""
    return next(act for act in timeline.of(Kind.STEP) if act.turns == step.turns and act.scaler is step.scaler)


def _add_update(timeline: Timeline, step: Act) -> Fix | None:
    together = [act for act in timeline.after(step, Kind.STEP) if act.turns == step.turns and act.scaler is step.scaler]
    last = together[-1] if together else step
    name = syntax.receiver_text(last.at)
    if name is None or any(act.subject is step.scaler for act in timeline.of(Kind.UPDATE)):
        return None
    return edits.fix(
        f"Add `{name}.update()`", statements.insert_after(last.at.statement, f"{name}.update()"), safe=True
    )


def _repeated(timeline: Timeline, act: Act, judge: Judge) -> Report | None:
    earlier = _since_update(timeline, act)
    if earlier is None or (earlier.kind, act.kind) == (Kind.UNSCALE, Kind.STEP):
        return None
    if earlier.kind is Kind.STEP and (act.kind is Kind.STEP or timeline.between(earlier, act, Kind.BACKWARD)):
        message = (
            "The scaler's `update()` does not follow this step, so it raises the next time it meets this optimizer."
        )
        notes = [(act.at, "This raises")]
        made = _first_step(timeline, earlier).at
        return Report(_severity(earlier, act), message, earlier.at, notes, [_add_update(timeline, earlier)], made)
    if earlier.kind is Kind.STEP:
        message = f"`unscale_` raises after the scaler's step on {judge.line(earlier.at)}."
        fix = edits.fix(
            "Unscale before the step", statements.move(act.at.statement, earlier.at.statement, after=False), False
        )
        return Report(_severity(earlier, act), message, act.at, [(earlier.at, "This unscales and steps")], [fix])
    when = "an earlier turn" if earlier.at == act.at else judge.line(earlier.at)
    message = f"These gradients were already unscaled on {when}, and `unscale_` raises a second time before `update()`."
    return Report(_severity(earlier, act), message, act.at, [(earlier.at, "They are first unscaled here")])


def _never_scaled(timeline: Timeline, act: Act, judge: Judge) -> Report | None:
    backward = timeline.previous(act, Kind.BACKWARD)
    if backward is None or not isinstance(act.scaler, Instance) or not backward.is_sure_with(act):
        return None
    if timeline.of(Kind.SCALE) or timeline.is_handed_over(act.scaler) or backward.subject is None:
        return None
    if isinstance(act.scaler.cls.lookup(judge.it, "scale"), Function):
        return None
    name, node = syntax.receiver_text(act.at), backward.at.node
    changes = None
    if (
        name
        and syntax.share_scope(act.at, backward.at)
        and isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
    ):
        changes = edits.wrap(backward.at.to(node.func.value), f"{name}.scale(", ")")
    message = f"This loss is not scaled, so the scaler raises on {judge.line(act.at)}."
    notes, fix = [(act.at, "This needs scaled gradients")], edits.fix("Scale the loss", changes, safe=True)
    return Report(_severity(backward, act), message, backward.at, notes, [fix])


def _is_given_argument(call: Place) -> bool:
    return syntax.argument(call, 0, "optimizer") is not None


def _bypassed(timeline: Timeline, step: Act, judge: Judge) -> Report | None:
    backward = timeline.previous(step, Kind.BACKWARD)
    if backward is None or backward.scaler is None or is_enabled(backward.scaler) is False:
        return None
    is_optimizer = isinstance(step.subject, Instance) and step.subject.is_a(OPTIMIZER)
    if not is_optimizer or not isinstance(backward.scaler, Instance) or not backward.is_sure_with(step):
        return None
    since = timeline.acts[backward.position : step.position]
    if any(act.kind in (Kind.UNSCALE, Kind.READ, Kind.UNSEEN) for act in since):
        return None
    # An optimizer that wraps another steps it from within the scaler's step.
    scaled = any(syntax.last_name(call) == "step" for call in step.callers if _is_given_argument(call)) or any(
        act.scaler is not None and act.subject is step.subject for act in timeline.of(Kind.STEP)
    )
    if scaled or (step.is_whole and backward.tensors and step.tensors.isdisjoint(backward.tensors)):
        return None
    scale = timeline.previous(backward, Kind.SCALE)
    name = syntax.receiver_text(scale.at) if scale and syntax.share_scope(scale.at, step.at) else None
    optimizer = optimizer_text(step)
    changes = edits.replace(step.at, f"{name}.step({optimizer})") if name and optimizer else None
    if changes and not timeline.of(Kind.UPDATE):
        update = statements.insert_after(step.at.statement, f"{name}.update()")
        changes = update and [*changes, *update]
    message = f"The gradients from {judge.line(backward.at)} are applied here still multiplied by the loss scale."
    notes, fix = [(backward.at, "The loss is scaled here")], edits.fix("Step through the scaler", changes, safe=False)
    return Report(WARNING, message, step.at, notes, [fix], raises=False, is_intrinsic=True)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline = timeline_of(judge)
    for act in (*timeline.of(Kind.STEP), *timeline.of(Kind.UNSCALE)):
        if act.subject is None or is_enabled(act.scaler) is False:
            continue
        if act.scaler is None:
            report = _bypassed(timeline, act, judge) if act.kind is Kind.STEP else None
        else:
            report = _never_scaled(timeline, act, judge) or _repeated(timeline, act, judge)
        if report is not None:
            yield report
