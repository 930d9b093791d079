"""The shape and dtype of nested Python data."""

from __future__ import annotations

from functools import reduce

from torchwise.engine.containers import Ordered, Range, leaves
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sizes import fresh
from torchwise.engine.values import Plain, Value
from torchwise.library import process
from torchwise.library.facts import dtypes
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.numpy.array import Array
from torchwise.library.ops.sizes import ShapeValue
from torchwise.library.tensor import Tensor


def data_shape(it: Interpreter, data: Value, depth: int = 0) -> Shape:
    if isinstance(data, Tensor | Array):
        return SCALAR if depth and isinstance(data, Tensor) else data.shape
    if isinstance(data, Plain) and data.kind != "str":
        return SCALAR
    if not isinstance(data, Ordered | Range | ShapeValue) or depth > 6:
        return Shape.unknown()
    count = data.length(it)
    items = data.items.present() if isinstance(data, Ordered) else []
    inner = reduce(Shape.join, [data_shape(it, item, depth + 1) for item in items[:4]] or [SCALAR])
    return (
        Shape.unknown(has_dimensions=True) if inner.rest else Shape((fresh() if count is None else count, *inner.dims))
    )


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
    is_whole = not isinstance(data, Ordered) or data.items.exact or bool(kinds)
    return dtypes.promote([(kind, 2) for kind in kinds], default) if kinds else default if is_whole else None
