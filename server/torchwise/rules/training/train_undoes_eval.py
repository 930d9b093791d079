"""Part of a model is put in eval mode, and the whole model's `train()` switches it back before it has run.

`train()` reaches every descendant. BatchNorm layers that were meant to stay frozen update their statistics again,
and dropout comes back on.

## Bad

```python
import torch

model = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1))
model[0].eval()
model.train()
model(torch.randn(8, 4)).square().mean().backward()
```

## Good

```python
import torch

model = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1))
model.train()
model[0].eval()
model(torch.randn(8, 4)).square().mean().backward()
```

## Fix

Repeat the `eval()` after each `train()`, or override `train()` in the model to do so. The automatic fix is not
marked safe, because it changes what the model learns.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.instances import Instance
from torchwise.library.events import Finished
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.training.layers import layer_kind
from torchwise.rules.training.modes import contains
from torchwise.rules.training.timeline import Act, Kind, Timeline, timeline_of
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW612", "train-undoes-eval", __doc__)


def woken_layers(judge: Judge) -> set[Instance]:
    """The layers that this rule has reported."""
    return {layer for _, _, _, layers in _undone(timeline_of(judge)) for layer in layers}


def _is_above(outer: Act, inner: Act) -> bool:
    return contains(outer.subject, inner.subject) and not contains(inner.subject, outer.subject)


def _waking(timeline: Timeline, switch: Act) -> Act | None:
    """An ancestor's `train()` that comes before the `eval()` has had any use of its own."""
    is_masked = False
    for act in timeline.after(switch, Kind.TRAIN, Kind.EVAL, Kind.RUN):
        if act.kind is Kind.EVAL:
            is_masked |= _is_above(act, switch)
        elif act.kind is Kind.RUN:
            if not is_masked and (contains(act.subject, switch.subject) or contains(switch.subject, act.subject)):
                return None
        elif contains(act.subject, switch.subject):
            return act if _is_above(act, switch) else None
    return None


def _undone(timeline: Timeline) -> Iterator[tuple[Act, Act, Act, list[Instance]]]:
    seen = set()
    for switch in timeline.of(Kind.EVAL) if timeline.of(Kind.BACKWARD) else ():
        waking = None if switch.at in seen else _waking(timeline, switch)
        if waking is None or any(
            act.subject is waking.subject and act.at == switch.at for act in timeline.of(Kind.EVAL)
        ):
            continue
        for run in timeline.after(waking, Kind.RUN):
            if not contains(run.subject, switch.subject) or run.has_grad is False:
                continue
            layers = [layer for layer in run.layers if contains(switch.subject, layer)]
            if layers and run.goes_with(switch) and timeline.next(run, Kind.BACKWARD):
                seen.add(switch.at)
                yield switch, waking, run, layers
            break


def _repeat(switch: Act, waking: Act) -> Fix | None:
    """Only a statement that stands by itself can be repeated elsewhere."""
    for call in (*reversed(switch.callers), switch.at):
        statement = call.statement
        is_alone = call.is_discarded and "\n" not in statement.text and syntax.share_scope(call, waking.at)
        if is_alone and switch.loops == waking.loops[: len(switch.loops)]:
            return edits.fix(
                f"Repeat `{call.text}`", statements.insert_after(waking.at.statement, call.text), safe=False
            )
    return None


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    for switch, waking, run, layers in _undone(timeline_of(judge)):
        message = (
            f"{sentence(callee(waking.at, 'this call'))} undoes the `eval()` on {judge.line(switch.at)}, so that "
            f"{layer_kind(layers[0])} layer runs in training mode after all."
        )
        notes = [(switch.at, "This has no effect"), (run.at, "The layer runs here")]
        yield Report(WARNING, message, waking.at, notes, [_repeat(switch, waking)], raises=False)
