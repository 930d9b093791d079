"""`torch.distributions`: a distribution lives where its parameters are, and so do its samples."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial, reduce

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.heap import Holder, Learned, learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain
from torchwise.engine.sequences import Tuple
from torchwise.engine.values import Unknown, Value
from torchwise.library import autograd
from torchwise.library.facts import graph
from torchwise.library.facts.device import UNKNOWN, Device, How, Origin
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.hints import is_plain
from torchwise.library.ops.apply import gather
from torchwise.library.ops.factories import device_for
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.ops.sizes import shape_from
from torchwise.library.registry import REGISTRY, function
from torchwise.library.shapes.base import broadcast
from torchwise.library.tensor import Tensor, unknown_tensor
from torchwise.library.unseen.inputs import device_if_tensor

FAMILIES = (
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ContinuousBernoulli", "Dirichlet",
    "Exponential", "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Kumaraswamy", "Laplace", "LogNormal",
    "LowRankMultivariateNormal", "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical", "Poisson",
    "StudentT", "Uniform", "VonMises", "Weibull",
)  # fmt: skip
DISTRIBUTION = "distribution"
"""The name of an operand that stands for a distribution's parameters. Its source is no tensor."""
_ODD_MODULES = {"StudentT": "studentT", "LowRankMultivariateNormal": "lowrank_multivariate_normal"}
_OF_VECTORS = frozenset({"Dirichlet", "LowRankMultivariateNormal", "MultivariateNormal", "OneHotCategorical"})
_SAMPLERS = ("sample", "rsample", "sample_n")
_OF_A_VALUE = ("log_prob", "cdf", "icdf")
_MOMENTS = ("mean", "mode", "stddev", "variance")
_PARAMETERS = "parameters"


@function("torch.distributions.utils.broadcast_all")
def _broadcast_all(it: Interpreter, call: Call) -> Value:
    """Numbers become tensors beside the first tensor, and the other tensors stay where they are."""
    if call.partial:
        return Unknown()
    devices = [None if is_plain(it, value) else device_if_tensor(it, value.current(it)) for value in call.args]
    first = next(filter(None, devices), UNKNOWN)
    return Tuple([unknown_tensor(call.at, device=device or first) for device in devices])


class Distribution(Value, Holder):
    is_mutable = True

    def __init__(self, parameters: Tensor, given: Sequence[Tensor] = (), is_all_tracked: bool = False) -> None:
        Holder.__init__(self)
        self._is_all_tracked = is_all_tracked
        self._given = [(tensor, tensor.facts.device) for tensor in given]
        self.fields[_PARAMETERS] = Learned(parameters)

    @property
    def parameters(self) -> Tensor | None:
        """One tensor of the batch's shape that stands for all of them, until any may have been replaced or moved."""
        found: Tensor | None = learned(self, _PARAMETERS)
        return found if all(tensor.facts.device.kind == first.kind for tensor, first in self._given) else None

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        own = self.parameters
        if own is None:
            return Unknown()
        if name == "entropy" and own.grad.requires and not self._is_all_tracked:  # it does not depend on a location
            own = Tensor(own.facts.but(grad=graph.UNKNOWN), own.at)
        if name in (*_SAMPLERS, *_OF_A_VALUE, "entropy"):
            return Builtin(partial(_compute, own, name))
        if name in _MOMENTS:
            return unknown_tensor(at, device=own.facts.device, shape=own.shape)
        if name == "expand":
            return Builtin(partial(_expand, own))
        if name == "base_dist":
            return self
        if name not in ("batch_shape", "event_shape"):  # a parameter can be moved through its `.data`
            it.forget(self)
        return Unknown()

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        """A distribution has no `to`, so programs move it with `prior.loc = prior.loc.cuda()`."""
        it.forget(self, value)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        it.heap.write(self, _PARAMETERS, None)
        return ()


def _expand(own: Tensor, it: Interpreter, call: Call) -> Value:
    shape = Shape.unknown(own.shape.has_dimensions or shape_from(it, call.arg(0, "batch_shape")).has_dimensions)
    return Distribution(Tensor(own.facts.but(shape=shape), own.at))


def _compute(own: Tensor, name: str, it: Interpreter, call: Call) -> Value:
    op = Op(it, name, f"torch.distributions.Distribution.{name}", call, {})
    source = getattr(getattr(call.at.node, "func", None), "value", None)
    op.operands.append(Operand(DISTRIBUTION, own, source and call.at.to(source)))
    if name in _OF_A_VALUE:
        gather(op, "value", call.arg(0, "value"), is_required=True)
    shape = _result_shape(op, own.shape)
    device = meet(op, op.operands, allows_scalars=True)
    if device.origin and device.how is How.HOST and device.origin.at == own.at:
        device = device.from_(Origin(How.HOST, call.at, f"{device.origin.name}.{name}"))
    return _result(op, device, shape, is_differentiable=name not in ("sample", "sample_n"))


def _result_shape(op: Op, batch: Shape) -> Shape:
    call, is_sample = op.call, op.name in _SAMPLERS
    if batch.rest or call.partial or op.others or (is_sample and call.values()):
        return Shape.unknown(is_sample and (batch.has_dimensions or bool(call.values())))
    return broadcast(batch, op.operands[-1].tensor.shape) or Shape.unknown()


def _result(op: Op, device: Device, shape: Shape, is_differentiable: bool = True) -> Tensor:
    inputs = [operand.tensor.grad for operand in op.operands]
    has_unknown = any(not isinstance(value, Plain) for _, value in op.others)
    grad = autograd.derived(op.it, op.name, op.at, inputs, has_unknown) if is_differentiable else graph.NO_GRAD
    return unknown_tensor(op.at, device=device, shape=shape, grad=grad)


def _create(name: str, it: Interpreter, call: Call) -> Value:
    op = Op(it, name, f"torch.distributions.{name}", call, {})
    for value in call.values():
        gather(op, "parameter", value, is_required=False)
    if call.partial or not (op.operands or all(is_plain(it, value) for _, value in op.others)):
        return it.unknown_call(call)
    if not op.operands:
        return Distribution(_result(op, device_for(it, Call(call.at, []), name, how=How.HOST), _shape(op)))
    parameters = _result(op, meet(op, op.operands, allows_scalars=True), _shape(op))
    given = [operand.tensor for operand in op.operands]
    return Distribution(parameters, given, not op.others and all(tensor.grad.requires for tensor in given))


def _shape(op: Op) -> Shape:
    """It has a rank only if each event is one number. A categorical's last dimension holds its classes."""
    needed = 2 if op.name == "Categorical" else 1
    shapes = [operand.tensor.shape for operand in op.operands]
    is_known = all(isinstance(value, Plain) for _, value in op.others) and not any(shape.rest for shape in shapes)
    if is_known and op.name not in _OF_VECTORS:
        whole = reduce(lambda first, second: broadcast(first, second) or Shape.unknown(), shapes, SCALAR)
        return whole.replacing(whole.dims[:-1]) if op.name == "Categorical" else whole
    return Shape.unknown(any(len(shape.dims) >= needed or (needed == 1 and shape.has_dimensions) for shape in shapes))


@function("torch.distributions.Independent")
def _independent(it: Interpreter, call: Call) -> Value:
    """It only sums log-probabilities, so it is its base, with no shape that can be followed."""
    base = call.arg(0, "base_distribution").current(it)
    if not isinstance(base, Distribution):
        return it.unknown_call(call)
    if (own := base.parameters) is not None:
        facts = own.facts.but(shape=Shape.unknown(own.shape.has_dimensions))
        it.heap.write(base, _PARAMETERS, Learned(Tensor(facts, own.at)))
    return base


@function("torch.distributions.kl_divergence")
def _divergence(it: Interpreter, call: Call) -> Value:
    op = Op(it, "kl_divergence", "torch.distributions.kl_divergence", call, {})
    for given in (call.arg(0, "p"), call.arg(1, "q")):
        side = given.current(it)
        if not isinstance(side, Distribution) or side.parameters is None:
            return it.unknown_call(call)
        op.operands.append(Operand(DISTRIBUTION, side.parameters, call.source(given)))
    return _result(op, meet(op, op.operands, allows_scalars=True), Shape.unknown())


def module_of(name: str) -> str:
    return _ODD_MODULES.get(name) or re.sub(r"\B(?=[A-Z])", "_", name).lower()


for _name in FAMILIES:
    function(f"torch.distributions.{_name}")(partial(_create, _name))
for _name in (*FAMILIES, "Independent"):
    REGISTRY.aliases[f"torch.distributions.{module_of(_name)}.{_name}"] = f"torch.distributions.{_name}"
REGISTRY.aliases["torch.distributions.kl.kl_divergence"] = "torch.distributions.kl_divergence"
