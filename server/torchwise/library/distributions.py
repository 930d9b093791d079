"""`torch.distributions`: a distribution lives where its parameters are, and so do its samples."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.heap import Holder, Learned, learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain
from torchwise.engine.values import Unknown, Value
from torchwise.library import autograd
from torchwise.library.facts import graph
from torchwise.library.facts.device import Device, How, Origin
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.hints import is_plain
from torchwise.library.ops.apply import gather
from torchwise.library.ops.factories import device_for
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.ops.sizes import shape_from
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor, unknown_tensor

FAMILIES = (
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ContinuousBernoulli", "Dirichlet",
    "Exponential", "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Kumaraswamy", "Laplace", "LogNormal",
    "LowRankMultivariateNormal", "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical", "Poisson",
    "StudentT", "Uniform", "VonMises", "Weibull",
)  # fmt: skip
DISTRIBUTION = "distribution"
"""The name of an operand that stands for a distribution's parameters. Its source is no tensor."""
_ODD_MODULES = {"StudentT": "studentT", "LowRankMultivariateNormal": "lowrank_multivariate_normal"}
_SAMPLERS = ("sample", "rsample", "sample_n")
_OF_A_VALUE = ("log_prob", "cdf", "icdf")
_MOMENTS = ("mean", "mode", "stddev", "variance")
_PARAMETERS = "parameters"


class Distribution(Value, Holder):
    is_mutable = True

    def __init__(self, parameters: Tensor, given: Sequence[Tensor] = ()) -> None:
        Holder.__init__(self)
        self._given = [(tensor, tensor.facts.device) for tensor in given]
        self.fields[_PARAMETERS] = Learned(parameters)

    @property
    def parameters(self) -> Tensor | None:
        """One tensor that stands for all of them, until any may have been replaced or moved with its module."""
        found: Tensor | None = learned(self, _PARAMETERS)
        return found if all(tensor.facts.device.kind == first.kind for tensor, first in self._given) else None

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        own = self.parameters
        if own is None:
            return Unknown()
        if name in (*_SAMPLERS, *_OF_A_VALUE, "entropy"):
            return Builtin(partial(_compute, own, name))
        if name in _MOMENTS:
            return unknown_tensor(at, device=own.facts.device, shape=Shape.unknown(own.shape.has_dimensions))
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
    shape = Shape.unknown(name in _SAMPLERS and (own.shape.has_dimensions or bool(call.values())))
    device = meet(op, op.operands, allows_scalars=True)
    if device.origin and device.how is How.HOST and device.origin.at == own.at:
        device = device.from_(Origin(How.HOST, call.at, f"{device.origin.name}.{name}"))
    return _result(op, device, shape, is_differentiable=name not in ("sample", "sample_n"))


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
        return Distribution(_result(op, device_for(it, Call(call.at, []), name, how=How.HOST), SCALAR))
    parameters = _result(op, meet(op, op.operands, allows_scalars=True), _shape(name, op.operands))
    return Distribution(parameters, [operand.tensor for operand in op.operands])


def _shape(name: str, operands: Sequence[Operand]) -> Shape:
    """A categorical sample has one dimension less than its parameters, and so perhaps none."""
    needed = 2 if name == "Categorical" else 1
    shapes = [operand.tensor.shape for operand in operands]
    return Shape.unknown(any(len(shape.dims) >= needed or (needed == 1 and shape.has_dimensions) for shape in shapes))


@function("torch.distributions.Independent")
def _independent(it: Interpreter, call: Call) -> Value:
    """It only sums log-probabilities, whose shape is not followed."""
    base = call.arg(0, "base_distribution").current(it)
    return base if isinstance(base, Distribution) else it.unknown_call(call)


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
