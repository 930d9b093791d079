"""The shape and strides of `x[index]`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from torchwise.engine.containers import Ordered, Range
from torchwise.engine.operators import size_of
from torchwise.engine.sizes import Size, fresh, least
from torchwise.engine.values import Const, Number, Slice, Value, constant, identity, is_none
from torchwise.library.events import SizeMismatch
from torchwise.library.facts import dtypes
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.layout import Layout
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op
from torchwise.library.shapes.base import broadcast
from torchwise.library.tensor import Tensor


class Span(NamedTuple):
    """One part of an index that is a slice, with `None` for a bound that is left out."""

    start: Hashable
    stop: Hashable
    step: Hashable


WHOLE = Span(None, None, None)


class Indexed(NamedTuple):
    shape: Shape
    layout: Layout
    is_view: bool | None
    step: Hashable


def _is_integer(part: Value) -> bool:
    return isinstance(part, Number) or type(constant(part)) is int


def _is_basic(part: Value) -> bool:
    return _is_integer(part) or isinstance(part, Slice) or is_none(part) or constant(part) is ...


def _key(part: Value) -> Hashable:
    if not isinstance(part, Slice):
        return identity(part)
    bounds = (part.start, part.stop, part.step)
    return Span(
        *(None if is_none(bound) else object() if size_of(bound) is None else size_of(bound) for bound in bounds)
    )


def sliced(size: Size, part: Slice) -> Size:
    bounds = part.constant()
    if bounds is not None and isinstance(size, int):
        return len(range(size)[bounds])
    if bounds is None or bounds.step not in (None, 1):
        is_prefix = is_none(part.start) and is_none(part.step) and isinstance(part.stop, Number)
        return (
            part.stop.size
            if is_prefix and isinstance(part.stop, Number) and (least(part.stop.size) or 0) > 0
            else fresh()
        )
    start, stop = bounds.start or 0, bounds.stop
    if start >= 0 and (stop is None or stop < 0):
        return size - start + (stop or 0)
    return 1 if (start, stop) in ((0, 1), (-1, None)) or (stop is not None and stop - start == 1) else fresh()


def _consumed(part: Value) -> int | None:
    """How many dimensions a part of an index uses."""
    if isinstance(part, Tensor):
        dtype = part.facts.dtype
        return (
            part.shape.rank
            if dtype in ("bool", "uint8")
            else 1
            if dtypes.is_integral(dtype) or part.shape.rank == 1
            else None
        )
    if is_none(part) or constant(part) is ...:
        return 0
    return 1 if _is_basic(part) or isinstance(part, Range) or _is_index_list(part) else None


def _is_index_list(part: Value) -> bool:
    return (
        isinstance(part, Ordered)
        and part.kind == "list"
        and bool(part.items.values)
        and all(map(_is_integer, part.items.values))
    )


def indexed(op: Op | None, shape: Shape, layout: Layout, parts: Sequence[Value]) -> Indexed:
    step = tuple(map(_key, parts))
    is_view = True if all(map(_is_basic, parts)) else None
    if any(
        isinstance(part, Range)
        or _is_index_list(part)
        or (isinstance(part, Tensor) and (part.shape.has_dimensions or part.facts.dtype == "bool"))
        for part in parts
    ):
        is_view = False
    counts = [_consumed(part) for part in parts]
    unknown = Indexed(
        Shape.unknown(any(isinstance(part, Slice) or is_none(part) for part in parts) or is_view is False),
        layouts.UNKNOWN,
        is_view,
        step,
    )
    gaps = [position for position, part in enumerate(parts) if constant(part) is ...]
    if None in counts or len(gaps) > 1:
        return unknown
    used = sum(count or 0 for count in counts)
    if shape.rest:
        if gaps != [0]:
            return unknown
        shape = shape.with_last(used)
    if used > len(shape.dims):
        _report(op, f"{{input}} has shape {shape}, which is too few dimensions for {used} indices")
        return unknown
    filler = [Slice(Const(None), Const(None), Const(None))] * (len(shape.dims) - used)
    gap = gaps[0] if gaps else len(parts)
    result = _walk(op, shape, layout, [*parts[:gap], *filler, *parts[gap + 1 :]])
    return unknown if result is None else Indexed(*result, is_view, step)


def _report(op: Op | None, problem: str) -> None:
    if op is not None:
        op.has_failed = True
        op.it.emit(SizeMismatch(op, problem))


def _walk(op: Op | None, shape: Shape, layout: Layout, parts: Sequence[Value]) -> tuple[Shape, Layout] | None:
    old = layout.of(shape)
    dims: list[Size] = []
    strides: list[int] = []
    picked: Shape | None = None
    picked_at: list[int] = []
    axis, is_exact = 0, old is not None
    for part in parts:
        if is_none(part):
            dims, strides = [*dims, 1], [*strides, 1]
        elif isinstance(part, Slice):
            bounds = part.constant()
            dims.append(sliced(shape.dims[axis], part))
            strides.append((old[axis] if old else 0) * ((bounds and bounds.step) or 1))
            is_leading = all(size == 1 for size in dims[:-1])
            is_exact &= (
                bounds is not None and (isinstance(dims[-1], int) or bounds.stop is None or bounds.stop < 0)
            ) or (is_leading and is_none(part.step))
        elif _is_integer(part):
            size, position = shape.dims[axis], constant(part)
            if isinstance(size, int) and position is not None and not -size <= position < size:
                _report(op, f"{{input}} has shape {shape}, so index {position} is outside dimension {axis}")
                return None
        else:
            one = _picked(part)
            picked = one if picked is None else broadcast(picked, one)
            if picked is None or picked.rest:
                return None
            picked_at.append(len(dims))
        axis += _consumed(part) or 0
    if picked is not None:
        if op is None and any(map(_is_integer, parts)):  # NumPy places the picked dimensions differently then
            return None
        position = picked_at[0] if len(set(picked_at)) == 1 else 0
        if shape.rest and len(set(picked_at)) > 1:
            return None
        return Shape((*dims[:position], *picked.dims, *dims[position:]), shape.rest), layouts.UNKNOWN
    result = Shape(tuple(dims), shape.rest)
    return result, layouts.strided(result, strides if is_exact else None, layout.at or (op.at if op else None))


def _picked(part: Value) -> Shape:
    if isinstance(part, Tensor):
        is_mask = part.facts.dtype in ("bool", "uint8", None)
        return Shape((fresh(),)) if is_mask else part.shape
    count = part.items.size if isinstance(part, Ordered) else None
    return Shape((fresh() if count is None else count,))
