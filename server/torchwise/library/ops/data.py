"""The shape and dtype of nested Python data."""

from __future__ import annotations

from functools import reduce

from torchwise.engine.calls import Call
from torchwise.engine.heap import Learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import Plain, constant
from torchwise.engine.sequences import Ordered, Range
from torchwise.engine.sizes import fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Value, leaves
from torchwise.library import process
from torchwise.library.facts import dtypes
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.numpy.array import Array
from torchwise.library.ops.op import Op
from torchwise.library.ops.sizes import ShapeValue
from torchwise.library.shapes.base import report
from torchwise.library.tensor import Tensor
from torchwise.library.unseen.usage import usage_of_value

MAX_DEPTH = 6


def data_shape(it: Interpreter, data: Value, depth: int = 0) -> Shape:
    if isinstance(data, Tensor | Array):
        return SCALAR if depth and isinstance(data, Tensor) else data.shape
    if isinstance(data, Plain) and data.kind != "str":
        return SCALAR
    if isinstance(data, Choice) and depth <= MAX_DEPTH:
        return reduce(Shape.join, [data_shape(it, option, depth) for option in data.options()])
    if not isinstance(data, Ordered | Range | ShapeValue) or depth > MAX_DEPTH:
        return Shape.unknown(has_dimensions=isinstance(data, Symbolic) and usage_of_value(data).is_sequence)
    count = data.length(it)
    items = data.items.present() if isinstance(data, Ordered) else []
    inner = reduce(Shape.join, [data_shape(it, item, depth + 1) for item in items[:4]] or [SCALAR])
    if inner.rest:
        return Shape.unknown(has_dimensions=True)
    return Shape((fresh() if count is None else count, *inner.dims))


def data_dtype(it: Interpreter, data: Value, python_float: str | None = None) -> str | None:
    default = python_float or process.default_dtype(it)
    if isinstance(data, Range | ShapeValue):
        return "int64"
    kinds: set[str | None] = set()
    for leaf in leaves(data):
        if isinstance(leaf, Tensor | Array):
            kinds.add(leaf.facts.dtype if isinstance(leaf, Tensor) else leaf.dtype)
        else:
            kind = dtypes.SCALARS.get(leaf.kind or "") if isinstance(leaf, Plain) else None
            kinds.add(default if kind == dtypes.SOME_FLOAT else kind)
    if kinds:
        return dtypes.promote([(kind, 2) for kind in kinds], default)
    return default if not isinstance(data, Ordered) or data.items.exact else None


def _integers(data: Value, depth: int = 0) -> list[int] | None:
    if isinstance(data, Ordered) and data.items.exact and depth <= MAX_DEPTH:
        parts = [_integers(item, depth + 1) for item in data.items.values]
        return None if None in parts else [number for part in parts for number in part or ()]
    return [constant(data)] if type(constant(data)) is int else None


def fill_from(it: Interpreter, call: Call, tensor: Tensor, data: Value) -> None:
    """Checks the items that a new tensor is made of, and notes them if they are all constant integers."""
    if isinstance(data, Ordered):
        for item in data.items.values if data.items.exact else data.items.values[:1]:
            if isinstance(item, Tensor) and any(isinstance(size, int) and size > 1 for size in item.shape.dims):
                problem = f"an item of this list is a tensor of shape {item.shape}, not one number; `stack` joins those"
                report(Op.on(it, "tensor", call, item), problem)
                break
        rows = [row.items for row in data.items.values if isinstance(row, Ordered)] if data.items.exact else []
        lengths = sorted({len(row.values) for row in rows if row.exact})
        if len(lengths) > 1 and lengths[0] > 0:
            problem = f"a tensor's rows must be equally long, but these have {lengths[0]} and {lengths[-1]} items"
            report(Op.on(it, "tensor", call, tensor), problem)
    note_integers(it, tensor, _integers(data))


def note_integers(it: Interpreter, tensor: Tensor, numbers: list[int] | range | None) -> None:
    """Some of what a new tensor holds, or the range that it is drawn from at random."""
    storage = tensor.facts.memory.only
    if numbers and storage is not None and tensor.facts.dtype in ("int64", "int32"):
        it.heap.write(storage, "contents", Learned(numbers))
