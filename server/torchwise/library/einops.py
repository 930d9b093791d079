"""einops' `rearrange`: a reshape, a permutation and another reshape."""

from __future__ import annotations

import re
from functools import partial

from torchwise.engine.containers import Tuple
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.sizes import Size, divide, fresh, product
from torchwise.engine.values import Call, Const, Unknown, Value, constant, integer
from torchwise.library import autograd
from torchwise.library.events import SizeMismatch
from torchwise.library.facts import graph, layout
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.ops.apply import apply
from torchwise.library.ops.op import Op, Operand
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor

REGISTRY.packages["einops"] = lambda name: None


def _groups(side: str) -> list[list[str]]:
    """The names that make up each dimension: `[["b"], ["h", "w"]]` for "b (h w)"."""
    groups = re.findall(r"\([^)]*\)|[^\s(]+", side)
    return [[name for name in group.strip("()").split() if name != "1"] for group in groups]


@function("einops.repeat", "einops.reduce")
def _same_device(it: Interpreter, call: Call) -> Value:
    tensor = as_tensor(it, call.arg(0, "tensor"), is_required=False)
    if tensor is None:
        return Unknown()
    grad = graph.UNKNOWN if tensor.grad.is_leaf else autograd.derived(it, "einops", call.at, [tensor.grad])
    pattern = constant(call.arg(1, "pattern"))
    is_ranked = isinstance(pattern, str) and "..." not in pattern
    shape = Shape.of_rank(len(_groups(pattern.partition("->")[2]))) if is_ranked else Shape.unknown()
    return Tensor(tensor.facts.but(shape=shape, layout=layout.UNKNOWN, memory=Memory.new(), grad=grad), call.at)


@function("einops.rearrange")
def _rearrange(it: Interpreter, call: Call) -> Value:
    tensor, pattern = as_tensor(it, call.arg(0, "tensor"), is_required=False), constant(call.arg(1, "pattern"))
    if tensor is None or not isinstance(pattern, str) or "..." in pattern or call.partial:
        return _same_device(it, call)
    before, after = (_groups(side) for side in pattern.partition("->")[::2])
    axes, order = ([name for group in side for name in group] for side in (before, after))
    if sorted(axes) != sorted(order) or len(set(axes)) < len(axes) or not axes:
        return _same_device(it, call)
    op = Op(it, "rearrange", "einops.rearrange", call, {}, operands=[Operand("input", tensor, call.source(tensor))])
    sizes = _sizes(op, tensor, before)
    if isinstance(sizes, str):
        it.emit(SizeMismatch(op, sizes))
        return Unknown()
    steps = (
        ("reshape", [integer(sizes[name]) for name in axes]),
        ("permute", [Const(axes.index(name)) for name in order]),
        ("reshape", [integer(product(sizes[name] for name in group)) for group in after]),
    )
    result: Value = tensor
    for name, arguments in steps:
        step = partial(apply, it, f"torch.Tensor.{name}", call.with_args(result, Tuple(arguments)))
        result = it.quietly(step)
    return _loosened(it, result, tensor) if isinstance(result, Tensor) else result


def _loosened(it: Interpreter, result: Tensor, source: Tensor) -> Tensor:
    """einops skips the steps that change nothing, and may give back its argument."""
    if source.grad.is_leaf and result.shape == source.shape:
        result.change(it, grad=graph.UNKNOWN)
    return result


def _sizes(op: Op, tensor: Tensor, groups: list[list[str]]) -> dict[str, Size] | str:
    """Each axis's size, or what is wrong."""
    shape = tensor.assume_rank(op.it, len(groups))
    if shape is None:
        return f"the pattern names {len(groups)} dimensions, but {{input}} has shape {tensor.shape}"
    sizes = {name: size_of(value) or fresh() for name, value in op.call.kwargs.items()}
    for group, extent in zip(groups, shape.dims, strict=True):
        given = product(sizes[name] for name in group if name in sizes)
        missing = [name for name in group if name not in sizes]
        rest = divide(extent, given)
        is_uneven = rest is None or (not missing and rest != 1)
        if is_uneven and isinstance(extent, int) and isinstance(given, int):
            split = f"{extent} does not split into `({' '.join(group)})` with the sizes given"
            return f"{{input}} has shape {shape}, and {split}"
        sizes.update({name: rest if rest is not None and len(missing) == 1 else fresh() for name in missing})
    return sizes
