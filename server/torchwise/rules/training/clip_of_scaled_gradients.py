"""Gradients are clipped while they are still multiplied by a `GradScaler`'s scale.

The threshold then applies to values thousands of times too large. Once the scaler divides them back, the update is
smaller by that factor, and training all but stops.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
scaler.scale(model(torch.randn(8, 4)).square().mean()).backward()
torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
scaler.step(optimizer)
scaler.update()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
scaler.scale(model(torch.randn(8, 4)).square().mean()).backward()
scaler.unscale_(optimizer)
torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
scaler.step(optimizer)
scaler.update()
```

## Fix

Call `unscale_` first. It is not marked safe, because the updates grow to their intended size.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.engine.place import Place
from torchwise.library.events import Finished
from torchwise.project.assignments import assignment
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule, named
from torchwise.rules.training.branches import tests_before
from torchwise.rules.training.scaling import is_enabled
from torchwise.rules.training.timeline import Act, Kind, optimizer_text, timeline_of

RULE = Rule("TW614", "clip-of-scaled-gradients", __doc__)


@RULE.on(Called, named("get_scale"))
def _note_scale_read(event: Called, judge: Judge) -> None:
    if judge.it.loops:
        judge.recall(RULE, list[Place]).append(event.call.at)


def _allows_for_scale(clip: Act, judge: Judge) -> bool:
    """Whether the threshold is infinite, or may have been multiplied by the scale."""
    threshold = syntax.argument(clip.at, 1, "max_norm") or syntax.argument(clip.at, 1, "clip_value")
    text = threshold.text if threshold else ""
    stores = filter(None, (assignment(place.statement.node) for place in judge.recall(RULE, list[Place])))
    assigned = (ast.unparse(store.target) for store in stores)
    return "inf" in text or "get_scale" in text or any(name in text for name in assigned)


def _unscale(clip: Act, step: Act) -> Fix | None:
    scaler, optimizer = syntax.receiver_text(step.at), optimizer_text(step)
    is_once = clip.turns == step.turns and tests_before(step) <= tests_before(clip)
    if scaler is None or optimizer is None or not syntax.share_scope(clip.at, step.at) or not is_once:
        return None
    line = f"{scaler}.unscale_({optimizer})"
    return edits.fix(f"Add `{line}`", statements.insert_before(clip.at.statement, line), safe=False)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline = timeline_of(judge)
    for clip in timeline.of(Kind.CLIP):
        backward = timeline.previous(clip, Kind.BACKWARD)
        if backward is None or backward.scaler is None or is_enabled(backward.scaler) is False:
            continue
        since = timeline.between(backward, clip, Kind.UNSCALE, Kind.STEP, Kind.UNSEEN)
        if any(act.may_touch(clip) or act.reaches(backward.scaler) for act in since) or _allows_for_scale(clip, judge):
            continue
        steps = (act for act in timeline.after(clip, Kind.STEP) if act.goes_with(backward) and act.may_touch(clip))
        step = next(steps, None)
        if step is None or step.scaler is not backward.scaler:
            continue
        if not backward.is_sure_with(clip, step) and not step.is_sure_with(clip, backward):
            continue
        message = (
            f"The gradients from {judge.line(backward.at)} are still multiplied by the loss scale, so this clips "
            "them far below the threshold."
        )
        notes = [(backward.at, "The loss is scaled here"), (step.at, "They are only unscaled here")]
        yield Report(WARNING, message, clip.at, notes, [_unscale(clip, step)], raises=False, is_intrinsic=True)
