"""einops. `rearrange` is a reshape, a permutation and another reshape; of the rest we know the device and rank."""

from __future__ import annotations

import re
import string
from functools import partial

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.heap import Learned, learned
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.scalars import NONE, Const, constant, integer
from torchwise.engine.sequences import List, Tuple
from torchwise.engine.sizes import Size, divide, fresh, product
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Items, Unknown, Value
from torchwise.library import autograd
from torchwise.library.events import SizeMismatch
from torchwise.library.facts import graph, layout
from torchwise.library.facts.device import Device
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.methods import method
from torchwise.library.nn.members import MODULE_CLASS
from torchwise.library.ops.apply import apply
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor, unknown_tensor
from torchwise.library.unseen.parameters import uses_torch
from torchwise.library.unseen.usage import usage_of_value
from torchwise.project import reads

REGISTRY.packages["einops"] = lambda name: None
_ARGUMENTS = ("arguments",)


def _groups(side: str) -> list[list[str]]:
    """The names that make up each dimension: `[["b"], ["h", "w"]]` for "b (h w)"."""
    groups = re.findall(r"\([^)]*\)|[^\s(]+", side)
    return [[name for name in group.strip("()").split() if name != "1"] for group in groups]


def _input(it: Interpreter, call: Call) -> Tensor | None:
    """In a file that uses torch and not NumPy, what is given to einops is a tensor."""
    is_torch = uses_torch(it) and not it.reads.ask(reads.file_matches, it.frame.file.path, r"\b(?:np|numpy)\.")
    return as_tensor(it, call.arg(0, "tensor"), is_required=is_torch and not _may_be_list(call))


def _may_be_list(call: Call) -> bool:
    given = call.arg(0, "tensor")
    return isinstance(given, Symbolic) and usage_of_value(given).is_container


def _result_shape(pattern: str) -> Shape:
    return Shape.of(fresh() if names else 1 for names in _groups(pattern.partition("->")[2]))


@function("einops.einsum")
def _einsum(it: Interpreter, call: Call) -> Value:
    *operands, pattern = call.args or [Unknown()]
    names = dict.fromkeys(re.findall(r"\w+", str(constant(pattern))))
    if not isinstance(constant(pattern), str) or call.partial or len(names) > len(string.ascii_letters):
        return Unknown()
    letters = dict(zip(names, string.ascii_letters, strict=False))
    equation = re.sub(r"\w+", lambda word: letters[word[0]], constant(pattern)).replace(" ", "")
    return apply(it, "torch.einsum", call.with_args(Const(equation), *operands))


@function("einops.pack")
def _pack(it: Interpreter, call: Call) -> Value:
    """The parts are flattened and then joined, so only their devices have to agree."""
    parts = [as_tensor(it, part) for part in call.arg(0, "tensors").iterate(it, call.at).present()]
    operands = [Operand("tensors", part) for part in parts if part is not None]
    if not operands or len(operands) < len(parts):
        return Unknown()
    device = meet(Op(it, "pack", "einops.pack", call, {}, operands=operands), operands, allows_scalars=False)
    return Tuple((_loosely_from(it, call, [operand.tensor for operand in operands], device), Unknown()))


@function("einops.unpack")
def _unpack(it: Interpreter, call: Call) -> Value:
    tensor = _input(it, call)
    if tensor is None:
        return Unknown()
    parts = tuple(_loosely_from(it, call, [tensor], tensor.facts.device) for _ in range(2))
    return List(Items(parts, exact=False, uniform=True), call.at)


def _loosely_from(it: Interpreter, call: Call, sources: list[Tensor], device: Device) -> Tensor:
    grads = [source.grad for source in sources]
    grad = graph.UNKNOWN if any(grad.is_leaf for grad in grads) else autograd.derived(it, "einops", call.at, grads)
    return unknown_tensor(call.at, device=device, grad=grad)


def _layer(name: str) -> None:
    """`Rearrange` and `Reduce` keep their arguments, and pass them on after the input."""
    api = f"einops.layers.torch.{name}"
    REGISTRY.classes[api] = NativeClass(api, MODULE_CLASS)

    @method("__init__", owner=api)
    def build(it: Interpreter, layer: Instance, call: Call) -> Value:
        it.heap.write(layer, _ARGUMENTS, Learned(call.without_receiver()))
        return NONE

    @method("forward", owner=api)
    def forward(it: Interpreter, layer: Instance, call: Call) -> Value:
        built: Call | None = learned(layer, _ARGUMENTS)
        given = as_tensor(it, call.arg(1, "input"))
        if built is None or given is None:
            return Unknown()
        inner = Call(call.at, [given, *built.args], built.kwargs, built.partial, call.sources)
        return REGISTRY.functions[f"einops.{name.lower()}"](it, inner)


_layer("Rearrange")
_layer("Reduce")


@function("einops.repeat", "einops.reduce")
def _same_device(it: Interpreter, call: Call) -> Value:
    tensor = _input(it, call)
    if tensor is None:
        return Unknown()
    grad = graph.UNKNOWN if tensor.grad.is_leaf else autograd.derived(it, "einops", call.at, [tensor.grad])
    pattern = constant(call.arg(1, "pattern"))
    is_ranked = isinstance(pattern, str) and "..." not in pattern
    shape = _result_shape(pattern) if is_ranked else Shape.unknown()
    return Tensor(tensor.facts.but(shape=shape, layout=layout.UNKNOWN, memory=Memory.new(), grad=grad), call.at)


@function("einops.rearrange")
def _rearrange(it: Interpreter, call: Call) -> Value:
    tensor, pattern = _input(it, call), constant(call.arg(1, "pattern"))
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
    sizes = {name: size_of(value) or fresh() for name, value in op.call.kwargs.items() if name != "pattern"}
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
