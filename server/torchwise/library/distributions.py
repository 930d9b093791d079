"""`torch.distributions`: a distribution lives where its parameters are, and so do its samples."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.calls import Builtin, Call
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
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor, unknown_facts

_MODULES = {
    "Normal": "normal", "Uniform": "uniform", "Laplace": "laplace", "Bernoulli": "bernoulli", "Beta": "beta",
    "Gamma": "gamma", "Exponential": "exponential", "Categorical": "categorical", "Dirichlet": "dirichlet",
    "MultivariateNormal": "multivariate_normal", "OneHotCategorical": "one_hot_categorical", "Gumbel": "gumbel",
}  # fmt: skip


class Distribution(Value):
    def __init__(self, parameters: Tensor) -> None:
        self._parameters = parameters
        """One tensor that stands for all of them."""

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name in ("sample", "rsample", "entropy", "log_prob"):
            return Builtin(lambda it, call: self._compute(it, name, call))
        return Unknown()

    def _compute(self, it: Interpreter, name: str, call: Call) -> Value:
        own = self._parameters
        op = Op(it, name, f"torch.distributions.Distribution.{name}", call, {})
        source = getattr(getattr(call.at.node, "func", None), "value", None)
        op.operands.append(Operand("distribution", own, source and call.at.to(source)))
        if name == "log_prob":
            gather(op, "value", call.arg(0, "value"), is_required=True)
        shape = Shape.unknown(name.endswith("sample") and (own.shape.has_dimensions or bool(call.values())))
        device = meet(op, op.operands, allows_scalars=True)
        if device.origin and device.how is How.HOST and device.origin.at == own.at:
            device = device.from_(Origin(How.HOST, call.at, f"{device.origin.name}.{name}"))
        return _result(op, device, shape, is_differentiable=name != "sample")


def _result(op: Op, device: Device, shape: Shape, is_differentiable: bool = True) -> Tensor:
    inputs = [operand.tensor.grad for operand in op.operands]
    has_unknown = any(not isinstance(value, Plain) for _, value in op.others)
    grad = autograd.derived(op.it, op.name, op.at, inputs, has_unknown) if is_differentiable else graph.NO_GRAD
    return Tensor(unknown_facts().but(device=device, shape=shape, grad=grad), op.at)


def _create(it: Interpreter, call: Call, name: str) -> Value:
    op = Op(it, name, f"torch.distributions.{name}", call, {})
    for value in call.values():
        gather(op, "parameter", value, is_required=False)
    if call.partial or not (op.operands or all(is_plain(it, value) for _, value in op.others)):
        return it.unknown_call(call)
    if not op.operands:
        return Distribution(_result(op, device_for(it, Call(call.at, []), name, how=How.HOST), SCALAR))
    parameters = _result(op, meet(op, op.operands, allows_scalars=True), _shape(name, op.operands))
    return Distribution(parameters)


def _shape(name: str, operands: Sequence[Operand]) -> Shape:
    """A categorical sample has one dimension less than its parameters, and so perhaps none."""
    needed = 2 if name == "Categorical" else 1
    shapes = [operand.tensor.shape for operand in operands]
    return Shape.unknown(any(len(shape.dims) >= needed or (needed == 1 and shape.has_dimensions) for shape in shapes))


for _name, _module in _MODULES.items():
    function(f"torch.distributions.{_name}")(lambda it, call, name=_name: _create(it, call, name))  # type: ignore[misc]
    REGISTRY.aliases[f"torch.distributions.{_module}.{_name}"] = f"torch.distributions.{_name}"
