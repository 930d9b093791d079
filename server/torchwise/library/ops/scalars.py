"""Python numbers taken out of tensors."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain
from torchwise.engine.values import Value
from torchwise.library import autograd
from torchwise.library.facts import dtypes
from torchwise.library.facts.graph import Cut
from torchwise.library.ops.op import Op
from torchwise.library.shapes.base import report
from torchwise.library.tensor import Tensor


class Scalar(Plain):
    """Remembers the graph that it lost, through arithmetic."""

    def __init__(self, kind: str | None, cut: Cut | None) -> None:
        super().__init__(kind)
        self.cut = cut

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        if self.cut and isinstance(other, Plain) and operator in ("add", "sub", "mul", "truediv"):
            return Scalar("float", self.cut)
        return None


def scalar_of(tensor: Tensor, name: str, at: Place) -> Scalar:
    kind = "float" if name == "float" or dtypes.is_float(tensor.facts.dtype) else None
    return Scalar(kind, autograd.cut(tensor.grad, name, at).cut)


def check_single(it: Interpreter, call: Call, tensor: Tensor, use: str) -> None:
    """`use` names something that takes a tensor as one Python number, such as "`item()`"."""
    shape, count = tensor.shape, tensor.shape.count
    if isinstance(count, int) and count != 1:
        problem = f"{use} needs exactly one element, but {{input}} has {count}: its shape is {shape}"
    elif any(isinstance(size, int) and size > 1 for size in shape.dims):
        problem = f"{use} needs exactly one element, but {{input}} has shape {shape}"
    else:
        return
    report(Op.on(it, "item", call, tensor), problem)
