"""What the models of other libraries share: layers that we cannot see, and one tensor for all their weights."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from torchwise.engine.calls import Call
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Unknown, Value
from torchwise.library import autograd, process
from torchwise.library.facts import graph
from torchwise.library.facts.device import UNKNOWN, Device, How
from torchwise.library.facts.graph import Grad
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import hint, set_hint
from torchwise.library.methods import method
from torchwise.library.nn import members
from torchwise.library.ops.factories import device_for
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.registry import REGISTRY
from torchwise.library.tensor import Tensor, unknown_facts
from torchwise.library.unseen.results import somewhere

ALL_WEIGHTS = "<weights>"


def opaque_network(it: Interpreter, call: Call, cls: str) -> Instance:
    network = Instance(REGISTRY.classes[cls], call.at)
    network.hook(it, "__created__", call.at)
    device = device_for(it, Call(call.at, []), "", how=How.WEIGHTS)
    facts = unknown_facts().but(device=device, shape=Shape.unknown(has_dimensions=True))
    weights = Tensor(facts, call.at, is_parameter=True)
    weights.make_leaf(it, call.at)
    it.heap.write(network, ALL_WEIGHTS, weights)
    return network


def is_training(network: Instance) -> bool | None:
    """Unknown once unseen code has had it."""
    mode = constant(network.fields.get("training"))
    return mode if isinstance(mode, bool) and OPEN not in network.fields else None


def grad_through(it: Interpreter, name: str, at: Place, inputs: Sequence[Grad]) -> Grad:
    """Backward frees what its layers save. That the one tensor is frozen does not show that all the weights are."""
    grad = autograd.derived(it, name, at, inputs, has_unknown=True)
    if grad.node is not None:
        grad.node.frees = True
    return grad


def meet_weights(it: Interpreter, network: Instance, call: Call, given: Tensor | None) -> Device:
    """The device of its result."""
    operands = [Operand("input", given, call.source(given))] if given else []
    operands += [Operand("weight", tensor) for tensor in members.registered(network)]
    op = Op(it, "forward", network.cls.name, call, {}, layer=network, operands=operands)
    return meet(op, operands, allows_scalars=False)


def result_on(it: Interpreter, network: Instance, at: Place, device: Device) -> Symbolic:
    """A tensor, or something that holds tensors."""
    result, weights = somewhere(it, at, device), network.fields[ALL_WEIGHTS]
    is_tracked = isinstance(weights, Tensor) and weights.grad.requires and process.grad_mode(it)
    return set_hint(it, result, hint(it, result)._replace(tracked="weights")) if is_tracked else result


def doubt_weights(it: Interpreter, network: Instance) -> None:
    """Code that reaches into it may move, cast or freeze its parts one by one."""
    for member in members.tensors(network):
        if member.tensor.facts.device.is_cpu:
            member.tensor.change(it, device=UNKNOWN)
    if isinstance(weights := network.fields[ALL_WEIGHTS], Tensor):
        weights.change(it, dtype=None, grad=graph.UNKNOWN if weights.grad.requires else weights.grad)


def doubt_when_walked(owner: str, doubt: Callable[[Interpreter, Instance], None] = doubt_weights) -> None:
    """The methods that list a network's layers hand out parts of it too."""

    def walk(it: Interpreter, network: Instance, call: Call, name: str) -> Value:
        doubt(it, network)
        return it.registry.functions[f"{members.MODULE}.{name}"](it, call)

    for name in ("modules", "named_modules", "children", "named_children"):
        method(name, owner=owner)(partial(walk, name=name))


def doubt_when_opened(owner: str, harmless: Collection[str] = ()) -> None:
    """For a network of whose parts nothing is known, whether they are read by name or listed."""

    @method("__getattr__", owner=owner)
    def part(it: Interpreter, network: Instance, call: Call) -> Value:
        if constant(call.arg(1)) not in harmless:
            doubt_weights(it, network)
        return Unknown()

    doubt_when_walked(owner)
