"""The optimizer holds other tensors than the ones that the model now uses.

An optimizer keeps the tensors that it was built with. It never learns of a layer that is added, replaced or
unfrozen later, or of a model or tensor that is made again, and `nn.Parameter(x)` is a new tensor that gets none of
the gradients of `x`. The steps run, and those weights never change.

## Bad

```python
import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 10))
model.add_module("head", torch.nn.Linear(10, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.head = torch.nn.Linear(10, 2)
model(torch.randn(5, 4)).square().mean().backward()
optimizer.step()
```

## Good

```python
import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 10))
model.add_module("head", torch.nn.Linear(10, 10))
model.head = torch.nn.Linear(10, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.randn(5, 4)).square().mean().backward()
optimizer.step()
```

## Fix

Build the optimizer last, or give it the new tensors with `add_param_group`. The only automatic fix drops a needless
`nn.Parameter`; it is not marked safe, because the tensor starts to change.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchwise.engine.calls import Call
from torchwise.engine.events import AttributeStored, Called
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.events import Applied, Finished
from torchwise.library.nn import members
from torchwise.library.nn.stack import module_calls
from torchwise.library.others.classifiers import NETWORK
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.training.timeline import Act, Kind, Timeline, new_act, optimizer_text, timeline_of
from torchwise.rules.wording import named, quoted, sentence

RULE = Rule("TW608", "stale-parameters", __doc__)


@dataclass
class _Notes:
    wrapped: dict[Tensor, tuple[Tensor, Place | None]] = field(default_factory=dict)
    """Each `nn.Parameter` made from a leaf, with that leaf and its expression."""
    replacements: list[tuple[Act, frozenset[Tensor]]] = field(default_factory=list)
    """Each store of new weights in a module, with the weights that it displaces."""


def _notes(judge: Judge) -> _Notes:
    return judge.recall(RULE, _Notes)


def explained(judge: Judge) -> set[Tensor]:
    """The tensors that this rule has reported as left out."""
    return judge.recall((RULE, "explained"), set)


def _weights(value: Value | None) -> frozenset[Tensor]:
    if isinstance(value, Instance) and members.is_module(value):
        return frozenset(members.parameters(value))
    return frozenset([value] if isinstance(value, Tensor) and value.is_parameter else [])


@RULE.on(Called, to_api("torch.nn.Parameter"))
def _wrapped(event: Called, judge: Judge) -> None:
    data = event.call.get(0, "data")
    if isinstance(data, Tensor) and isinstance(event.result, Tensor) and data.grad.is_leaf:
        _notes(judge).wrapped[event.result] = data, event.call.source(data)


@RULE.on(Applied)
def _used(event: Applied, judge: Judge) -> None:
    wrapped = _notes(judge).wrapped
    for operand in event.op.operands if wrapped else ():
        wrapped.pop(operand.tensor, None)


@RULE.on(AttributeStored)
def _replaced(event: AttributeStored, judge: Judge) -> None:
    owner = event.owner
    if not timeline_of(judge).of(Kind.HOLD) or not isinstance(owner, Instance) or module_calls(judge.it):
        return
    new = frozenset(tensor for tensor in _weights(event.value) if tensor.grad.requires)
    if new and members.is_module(owner):
        store = new_act(judge, Kind.HOLD, owner, Call(event.at, []))
        store.tensors = new
        old = _weights(owner if owner.is_a(NETWORK) else owner.fields.get(event.name))
        _notes(judge).replacements.append((store, old))


def _built(timeline: Timeline, step: Act) -> Act | None:
    return next((act for act in timeline.before(step, Kind.HOLD) if act.subject is step.subject), None)


def _rewrapped(judge: Judge, step: Act, backward: Act, left_out: frozenset[Tensor]) -> Report | None:
    for wrapper, (original, source) in _notes(judge).wrapped.items():
        if wrapper in step.tensors - backward.tensors and original in left_out:
            explained(judge).add(original)
            name = quoted(source, "the original")
            message = f"The optimizer gets this new tensor, but the loss uses {name}, so neither is ever updated."
            fix = edits.fix(f"Optimize {name} itself", source and edits.replace(wrapper.at, source.text), safe=False)
            notes = [(backward.at, "The gradient goes to the original"), (step.at, "This step changes nothing")]
            return Report(WARNING, message, wrapper.at, notes, [fix], raises=False)
    return None


def _replacement(judge: Judge, step: Act, built: Act, held: set[Tensor]) -> Report | None:
    stores = _notes(judge).replacements
    first, last = (bisect_left(stores, act.time, key=lambda entry: entry[0].time) for act in (built, step))
    for store, old in stores[first:last]:
        if not store.goes_with(step):
            continue
        missed = {tensor for tensor in store.tensors - held if tensor.grad.requires is not False}
        if missed and not old.isdisjoint(step.tensors):
            explained(judge).update(missed)
            message = (
                f"{sentence(quoted(store.at, 'this member'))} is replaced after the optimizer is built "
                f"({judge.line(built.at)}), so its new weights are never trained."
            )
            notes = [
                (built.at, "The optimizer keeps the old weights"),
                (step.at, "This leaves the new ones as they are"),
            ]
            return Report(WARNING, message, store.at, notes, raises=False)
    return None


def _rebuilt(judge: Judge, step: Act, built: Act, left_out: frozenset[Tensor]) -> Report | None:
    """Only a model that is made in the same way as the optimizer's own is taken for its successor."""
    recipes = {tensor.at.text for tensor in left_out if tensor.is_parameter}
    if not all(tensor.is_parameter and tensor.at.text in recipes for tensor in step.tensors):
        return None
    runs = [run for run in timeline_of(judge).before(step, Kind.RUN) if run.turns == step.turns]
    if any(
        not _weights(run.subject).isdisjoint(step.tensors) for run in runs if run.has_grad is not False and step.turns
    ):
        return None
    run = next((run for run in runs if not _weights(run.subject).isdisjoint(left_out)), None)
    if run is None or not isinstance(run.subject, Instance):
        return None
    explained(judge).update(left_out)
    message = (
        f"{sentence(named(optimizer_text(step), 'this optimizer'))} holds the weights of another model than the one "
        f"that runs on {judge.line(run.at)}, so this step changes nothing in it."
    )
    notes = [
        (built.at, "The optimizer is built for the other model"),
        (run.subject.at, "The model that runs is made here"),
        (run.at, "It runs here"),
    ]
    return Report(WARNING, message, step.at, notes, raises=False)


def _unfrozen(judge: Judge, step: Act, built: Act, left_out: frozenset[Tensor]) -> Report | None:
    for tensor in sorted(left_out, key=lambda tensor: tensor.born):
        node = tensor.grad.node
        if tensor.is_parameter and node is not None and tensor.born < built.time < node.born < step.time:
            explained(judge).update(left_out)
            message = (
                f"These weights are unfrozen after the optimizer is built without them ({judge.line(built.at)}), "
                "so they are still never trained."
            )
            notes = [(built.at, "The optimizer's tensors are fixed here"), (step.at, "This leaves them as they are")]
            return Report(WARNING, message, node.at, notes, raises=False)
    return None


def _added(judge: Judge, step: Act, built: Act, left_out: frozenset[Tensor]) -> Report | None:
    """A layer that `forward` builds has its own rule."""
    runs = (run for run in timeline_of(judge).before(step, Kind.RUN) if run.turns == step.turns)
    inside = {tensor for run in runs if (weights := _weights(run.subject)) & step.tensors for tensor in weights}
    for tensor in sorted(left_out & inside, key=lambda tensor: tensor.born):
        function = syntax.function_around(tensor.at)
        if tensor.born > built.time and (function is None or getattr(function.node, "name", "") != "forward"):
            explained(judge).update(left_out)
            message = (
                f"These weights join the model after the optimizer is built ({judge.line(built.at)}), so they are "
                "never trained."
            )
            return Report(
                WARNING, message, tensor.at, [(built.at, "The optimizer's tensors are fixed here")], raises=False
            )
    return None


def _rebound(judge: Judge, step: Act, backward: Act, left_out: frozenset[Tensor]) -> Report | None:
    """The loss reached the optimizer's tensors on an earlier turn, and now reaches a new one instead."""
    passes = timeline_of(judge).before(backward, Kind.BACKWARD)
    earlier = next((act for act in passes if act.at == backward.at and step.tensors <= act.tensors), None)
    new = [tensor for tensor in left_out if earlier and not tensor.is_parameter and tensor.born > earlier.time]
    if len(new) != 1 or any(tensor.is_parameter for tensor in step.tensors):
        return None
    message = (
        f"This makes a new tensor, and {named(optimizer_text(step), 'the optimizer')} still holds the old one, so "
        "only the first step has any effect."
    )
    notes = [(step.at, "This updates the old tensor"), (backward.at, "The gradient goes to the new one")]
    return Report(WARNING, message, new[0].at, notes, raises=False)


def _untracked(judge: Judge, step: Act, built: Act) -> Report | None:
    if any(tensor.is_parameter or tensor.grad.requires is not False for tensor in step.tensors):
        return None
    timeline = timeline_of(judge)
    if any(act.tensors & step.tensors for act in timeline.of(Kind.BACKWARD)):
        return None
    if any(tensor.grad.at not in (None, tensor.at) for tensor in step.tensors):  # its flag was turned off later
        return None
    message = "No tensor of this optimizer requires grad, so its steps change nothing."
    notes = [(min(step.tensors, key=lambda tensor: tensor.born).at, "This is made without `requires_grad`")]
    return Report(WARNING, message, built.at, [*notes, (step.at, "This step changes nothing")], raises=False)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline = timeline_of(judge)
    held = timeline.held()
    for step in timeline.of(Kind.STEP) if held else ():
        built, backward = _built(timeline, step), timeline.previous(step, Kind.BACKWARD)
        if held is None or built is None or backward is None or timeline.is_handed_over(step.subject):
            continue
        left_out = backward.tensors - held - explained(judge)
        report = _rewrapped(judge, step, backward, left_out) or _replacement(judge, step, built, held)
        if report is None and left_out and step.tensors.isdisjoint(backward.tensors):
            report = _rebuilt(judge, step, built, left_out) or _rebound(judge, step, backward, left_out)
        elif report is None and left_out:
            report = _unfrozen(judge, step, built, left_out) or _added(judge, step, built, left_out)
        if report := report or _untracked(judge, step, built):
            yield report
