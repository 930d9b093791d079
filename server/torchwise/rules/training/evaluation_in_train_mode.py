"""A model with dropout or BatchNorm is evaluated in training mode.

`no_grad()` does not change the mode, and neither does loading weights. Dropout makes the predictions random, and
BatchNorm normalises by the batch and folds the evaluation data into its running statistics.

A run counts as an evaluation if the model has been trained or has loaded weights, nothing trains on the result, and
either grad mode is off or the result is scored (by `argmax`, a comparison or a loss). Monte Carlo dropout, teachers,
a GAN's previews and passes that refresh BatchNorm are not reported. One of torchvision's detectors raises in training
mode unless it gets targets, which is an error.

A model whose class is not known counts if the project has dropout or BatchNorm, and either its file calls `train()` but
never `eval()`, or it has been trained since the last change of mode. It must be run in a loop over validation or test
data, or by a function that is named as an evaluation or a prediction. With grad mode on, it takes a loop in such a
function, which must train nothing.

## Bad

```python
import torch

model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 3))
torch.save(model.state_dict(), "weights.pt")
model.load_state_dict(torch.load("weights.pt"))
with torch.no_grad():
    print(model(torch.randn(8, 4)).argmax(1))
```

## Good

```python
import torch

model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 3))
torch.save(model.state_dict(), "weights.pt")
model.load_state_dict(torch.load("weights.pt"))
model.eval()
with torch.no_grad():
    print(model(torch.randn(8, 4)).argmax(1))
```

## Fix

Call `eval()` first, and `train()` again if training goes on. It is not marked safe, because the results change.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.events import Called
from torchwise.engine.instances import Instance
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Unknown, Value, leaves
from torchwise.library.events import Applied, Computed, Finished, ModuleRan
from torchwise.library.facts.memory import Storage
from torchwise.library.nn import members
from torchwise.library.others.classifiers import NETWORK
from torchwise.library.others.detectors import DETECTOR
from torchwise.library.others.networks import is_training
from torchwise.library.others.ready_made import MODEL
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, statements
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.training.layers import layer_kind
from torchwise.rules.training.modes import contains, set_mode
from torchwise.rules.training.sampling import is_sampled
from torchwise.rules.training.timeline import Act, Kind, Timeline, timeline_of
from torchwise.rules.training.unseen_evaluation import is_left_training
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW604", "evaluation-in-train-mode", __doc__)
_SCORES = frozenset({"argmax", "max", "topk", "eq", "gt", "ge", "round", "cross_entropy"})
_EFFECTS = {"dropout": "dropout is still on", "BatchNorm": "BatchNorm uses the batch's statistics"}
_EXPORTS = frozenset(f"torch.Tensor.{name}" for name in ("numpy", "item", "tolist", "cpu"))
_PRETRAINED = re.compile(r"pretrained=True|\bweights=(?!None)")
_SPREADS = frozenset({"std", "var", "std_mean", "var_mean"})


@dataclass
class _Flow:
    """Where the results of runs in training mode went."""

    sources: dict[Storage, Call] = field(default_factory=dict)
    used: set[Call] = field(default_factory=set)
    scored: set[Call] = field(default_factory=set)
    excused: set[Call] = field(default_factory=set)
    """Those that training uses, or whose spread is measured."""

    def source(self, value: Value | None) -> Call | None:
        return self.sources.get(value.facts.memory.storages[0][0]) if isinstance(value, Tensor) else None

    def mark(self, result: Value, source: Call) -> None:
        for leaf in leaves(result):
            if isinstance(leaf, Tensor):
                self.sources[leaf.facts.memory.storages[0][0]] = source

    def carry(self, inputs: Iterable[Value], result: Value) -> None:
        source = next(filter(None, map(self.source, inputs)), None)
        if source is not None:
            self.mark(result, source)


def _flow(judge: Judge) -> _Flow:
    return judge.recall(RULE, _Flow)


@RULE.on(ModuleRan)
def _ran(event: ModuleRan, judge: Judge) -> None:
    runs = timeline_of(judge).of(Kind.RUN)
    if runs and runs[-1].call is event.call and runs[-1].layers:
        _flow(judge).mark(event.result, event.call)
        if isinstance(event.result, Symbolic):  # the output of another library's model is not followed further
            _flow(judge).used.add(event.call)


@RULE.on(Applied)
def _applied(event: Applied, judge: Judge) -> None:
    flow, op = _flow(judge), event.op
    for operand in op.operands if flow.sources else ():
        source = flow.source(operand.tensor)
        if source is None:
            continue
        flow.used.add(source)
        if op.name in _SCORES or op.name.endswith("_loss") or "cross_entropy" in op.name:
            flow.scored.add(source)
        others = [other.tensor for other in op.operands if flow.source(other.tensor) is not source]
        if op.name in _SPREADS or any(tensor.grad.is_computed for tensor in others):
            flow.excused.add(source)


@RULE.on(Computed)
def _computed(event: Computed, judge: Judge) -> None:
    flow = _flow(judge)
    if flow.sources:
        flow.carry((operand.tensor for operand in event.op.operands), event.result)


@RULE.on(Called, lambda topic: bool(topic.api))
def _called(event: Called, judge: Judge) -> None:
    """Ops with several results, and moves, announce no result of their own."""
    if (flow := _flow(judge)).sources:
        receiver = event.callee.receiver if isinstance(event.callee, Builtin) else None
        flow.carry([receiver] if isinstance(receiver, Tensor) else event.call.args[:1], event.result)
        if event.callee.api in _EXPORTS and (source := flow.source(receiver)):
            flow.used.add(source)


@RULE.on(Called, lambda topic: not topic.api)
def _check_unseen(event: Called, judge: Judge) -> Iterator[Report]:
    if isinstance(event.callee, Unknown | Symbolic) and is_left_training(event, judge):
        at = event.call.at
        message = f"{sentence(callee(at, 'this model'))} is put in training mode, and is evaluated without `eval()`."
        yield Report(WARNING, message, at, raises=False, is_intrinsic=True)


@RULE.on(ModuleRan)
def _check_detector(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    model, call = event.module, event.call
    if not model.is_a(DETECTOR) or not is_training(model) or call.partial or len(call.values()) > 2 or judge.it.splits:
        return
    timeline = timeline_of(judge)
    runs = timeline.of(Kind.RUN)
    message = f"{sentence(callee(call.at, 'this detector'))} is in training mode, in which it needs targets."
    fix = _fix(timeline, runs[-1]) if runs and runs[-1].call is call else None
    yield Report(ERROR, message, call.at, [(model.at, "It starts out in training mode")], [fix])


def _is_related(act: Act, run: Act) -> bool:
    return contains(act.subject, run.subject) or contains(run.subject, act.subject)


def _may_be_trained_on(timeline: Timeline, run: Act) -> bool:
    """Without grad mode, whether it is part of a training turn; with it, whether a backward may go through it."""
    backward = timeline.next(run, Kind.BACKWARD, Kind.READ)
    if run.has_grad is False:
        is_same_batch = any(
            other.turns == run.turns and other.has_grad and other.call.values() == run.call.values()
            for other in timeline.before(run, Kind.RUN)
        )
        return bool(run.turns) and (is_same_batch or (backward is not None and backward.is_within(run)))
    outer = run.turns[:-1]
    if backward is not None and backward.turns[: len(outer)] == outer:
        return True
    is_training_loop = any(act.loops == run.loops for act in timeline.of(Kind.BACKWARD) if act.turns)
    return is_training_loop or any(act.turns == run.turns for act in timeline.after(run, Kind.STEP))


def _origin(timeline: Timeline, run: Act, module: Instance) -> Act | None:
    """The step or the load that gave the module its weights, unless `train()` was asked for since."""
    weights = set(members.parameters(module))
    for act in timeline.before(run, Kind.STEP, Kind.LOAD, Kind.TRAIN):
        if act.kind is Kind.STEP:
            if not weights.isdisjoint(act.tensors):
                return act
        elif _is_related(act, run):
            return act if act.kind is Kind.LOAD else None
    return None


def _is_pretrained(timeline: Timeline, module: Instance) -> bool:
    is_stock = module.is_a(NETWORK) or module.is_a(MODEL)
    return is_stock and _PRETRAINED.search(module.at.text) is not None and not timeline.of(Kind.TRAIN)


def _is_evaluation(timeline: Timeline, flow: _Flow, run: Act, is_loaded: bool) -> bool:
    steps = timeline.of(Kind.STEP)
    has_rivals = len({step.subject for step in steps}) > 1
    if has_rivals and run.turns and any(step.turns == run.turns for step in steps):
        return False
    if run.call in flow.scored:
        return True
    if run.has_grad is not False:
        return False
    return timeline.next(run, Kind.BACKWARD) is None if is_loaded else run.call in flow.used and not has_rivals


def _fix(timeline: Timeline, run: Act) -> Fix | None:
    """Where training goes on, the mode has to be put back."""
    fix, statement = set_mode(run, "eval"), run.at.statement
    if fix is None or timeline.next(run, Kind.STEP) is None:
        return fix
    name = callee(run.at, "").strip("`")
    is_simple = name and isinstance(statement.node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr)
    back = statements.insert_after(statement, f"{name}.train()") if is_simple else None
    return edits.fix("Switch to eval mode for this call", back and [*fix.edits, *back], safe=False)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline, flow = timeline_of(judge), _flow(judge)
    excused = {call.at for call in flow.excused}
    for run in timeline.of(Kind.RUN):
        module = run.subject
        if not run.layers or not isinstance(module, Instance) or run.at in excused or run.at.is_discarded:
            continue
        origin = _origin(timeline, run, module)
        is_loaded = origin.kind is Kind.LOAD if origin else _is_pretrained(timeline, module)
        if (origin is None and not is_loaded) or _may_be_trained_on(timeline, run):
            continue
        if not _is_evaluation(timeline, flow, run, is_loaded):
            continue
        excused.add(run.at)
        method_call = run.callers[-1] if run.callers and run.at.code.startswith("self.") else None
        if is_sampled(timeline, run) or (method_call and method_call in excused):
            continue
        excused.add(method_call or run.at)  # one call of a model's method runs many of its layers
        effects = sorted({_EFFECTS[layer_kind(layer)] for layer in run.layers})
        message = f"{sentence(callee(run.at, 'this model'))} is evaluated in training mode, so {' and '.join(effects)}."
        notes = [
            (
                origin.at if origin else module.at,
                "Loading weights does not change the mode" if is_loaded else "It is trained here",
            ),
            (run.callers[-1] if run.callers else None, "Reached through this call"),
            (run.layers[0].at, "This layer depends on the mode"),
        ]
        yield Report(WARNING, message, run.at, notes, [_fix(timeline, run)], module.at, raises=False)
