"""Puts the engine's events on the timeline."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.events import AttributeRead, AttributeStored, Called
from torchwise.engine.place import Place
from torchwise.engine.scalars import TRUE
from torchwise.engine.values import is_none
from torchwise.library import process
from torchwise.library.events import Backward, Escaped, GradRead, ModuleRan, Written
from torchwise.library.nn.stack import module_calls
from torchwise.library.tensor import Tensor
from torchwise.library.training.events import HandedOver, ParametersGiven
from torchwise.rules import syntax
from torchwise.rules.rule import Judge, Rule, named
from torchwise.rules.training.calls import RECORDERS, note_act, record_backward, record_call
from torchwise.rules.training.layers import mode_dependent
from torchwise.rules.training.timeline import Kind, record, timeline_of


def keep_timeline(rule: Rule) -> None:
    """Subscribes through one rule on behalf of the family, since every rule hears every run."""
    rule.on(Called)(record_call)
    rule.on(Backward)(_backward)
    rule.on(ParametersGiven)(_given)
    rule.on(ModuleRan)(_ran)
    rule.on(GradRead)(_read)
    rule.on(Written)(_written)
    rule.on(AttributeStored)(_stored)
    rule.on(AttributeRead, named("grad", *RECORDERS))(_attribute)
    rule.on(HandedOver)(_handed_over)
    rule.on(Escaped)(_escaped)


def _backward(event: Backward, judge: Judge) -> None:
    if event.call is None:
        return
    if syntax.last_name(event.call.at) == "grad":
        record(judge, Kind.READ, None, event.call)
        return
    act = record_backward(judge, event.call)
    act.subject = event.root
    act.tensors = frozenset(node.leaf for node, _ in event.nodes if isinstance(node.leaf, Tensor))


def _given(event: ParametersGiven, judge: Judge) -> None:
    note_act(judge, Kind.HOLD, event.optimizer, event.call)


def _ran(event: ModuleRan, judge: Judge) -> None:
    if module_calls(judge.it) or getattr(judge.it.entry, "name", "") == "forward":
        return
    act = record(judge, Kind.RUN, event.module, event.call)
    act.has_grad = process.grad_mode(judge.it)
    dependent = mode_dependent(judge, event.module)
    act.layers = tuple(layer for layer in dependent if layer.fields.get("training") is TRUE)


def _read(event: GradRead, judge: Judge) -> None:
    record(judge, Kind.READ, event.tensor, Call(event.at, []))


def _read_in(judge: Judge, at: Place) -> Tensor | None:
    """The tensor whose gradient this statement has read."""
    reads = timeline_of(judge).of(Kind.READ)
    tensor = reads[-1].subject if reads else None
    return tensor if isinstance(tensor, Tensor) and reads[-1].at.statement == at.statement else None


def _by_hand(judge: Judge, kind: Kind, tensor: Tensor, at: Place) -> None:
    act = record(judge, kind, tensor, Call(at, []))
    act.tensors, act.is_whole = frozenset([tensor]), True


def _written(event: Written, judge: Judge) -> None:
    """A statement that reads a tensor's gradient and writes to that tensor is a step by hand."""
    tensor = None if event.write.how == "step" else _read_in(judge, event.write.at)
    if tensor is not None:
        is_step = event.memory.storages[0][0] is tensor.facts.memory.storages[0][0]
        _by_hand(judge, Kind.STEP if is_step else Kind.CLEAR, tensor, event.write.at)


def _stored(event: AttributeStored, judge: Judge) -> None:
    """Assigning a gradient replaces the old one, and may stand in for a backward."""
    if event.name == "grad":
        record(judge, Kind.CLEAR if is_none(event.value) else Kind.UNSEEN, None, Call(event.at, []))
    elif event.name == "data" and (tensor := _read_in(judge, event.at)) and tensor is event.owner:
        _by_hand(judge, Kind.STEP, tensor, event.at)


def _attribute(event: AttributeRead, judge: Judge) -> None:
    """A call that lacks its parentheses has its own finding, and its consequences need no other."""
    if event.name == "grad" and not isinstance(event.owner, Tensor) and event.owner.api is None:
        record(judge, Kind.READ, None, Call(event.at, []))
    elif event.name in RECORDERS and event.at.is_discarded:
        record(judge, Kind.UNSEEN, None, Call(event.at, []))


def _handed_over(event: HandedOver, judge: Judge) -> None:
    record(judge, Kind.UNSEEN, event.subject, Call(event.subject.at, []))


def _escaped(event: Escaped, judge: Judge) -> None:
    acts = timeline_of(judge).acts
    if not acts or not event.tensor.is_parameter or module_calls(judge.it):
        return
    last = acts[-1]
    if last.kind is not Kind.UNSEEN or not last.tensors or last.path is not judge.it.path:
        last = record(judge, Kind.UNSEEN, None, Call(event.tensor.at, []))
    last.tensors |= {event.tensor}
