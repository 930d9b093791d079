"""The shape and strides of `x[index]`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from torchwise.engine.operators import size_of
from torchwise.engine.scalars import NONE, Number, Slice, constant, identity
from torchwise.engine.sequences import Ordered, Range
from torchwise.engine.sizes import Size, differ, fresh, least
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value, is_none
from torchwise.library.facts import dtypes
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.layout import Layout
from torchwise.library.facts.shape import Rest, Shape
from torchwise.library.ops.op import Op
from torchwise.library.shapes.base import broadcast, report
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


def _bound_key(bound: Value) -> Hashable:
    if is_none(bound):
        return None
    size = size_of(bound)
    return object() if size is None else size


def _key(part: Value) -> Hashable:
    """Equal for two parts that certainly select the same."""
    if isinstance(part, Slice):
        return Span(_bound_key(part.start), _bound_key(part.stop), _bound_key(part.step))
    return identity(part)


def _sliced(size: Size, part: Slice, is_last: bool) -> Size:
    """A symbolic size is taken to be large enough for the slice's bounds."""
    bounds = part.constant()
    if bounds is not None and isinstance(size, int):
        return len(range(size)[bounds])
    if bounds is None:
        is_prefix = is_none(part.start) and is_none(part.step)
        if is_prefix and isinstance(part.stop, Number) and (least(part.stop.size) or 0) > 0:
            return part.stop.size
        is_suffix = is_none(part.stop) and is_none(part.step)
        if is_suffix and isinstance(part.start, Number) and _is_within(part.start.size, size):
            return size - part.start.size
        return fresh()
    if bounds.step not in (None, 1):
        return fresh()
    start: int = bounds.start or 0
    stop: int | None = bounds.stop
    if is_last and start in (2, 3) and stop is None:  # the depth of a point or the alpha of a colour: one is left
        return fresh(least=1, may_be_one=True)
    if start >= 0 and (stop is None or stop < 0):
        return size - start + (stop or 0)
    is_single = start == -1 if stop is None else stop - start == 1 and stop != 0
    return 1 if is_single else fresh()


def _is_within(position: Size, size: Size) -> bool:
    return (least(position) or 0) > 0 and (least(size - position) or 0) > 0


def _is_mask(part: Value) -> bool:
    return isinstance(part, Tensor) and part.facts.dtype in ("bool", "uint8")


def _is_index_list(part: Value) -> bool:
    items = part.items.values if isinstance(part, Ordered) and part.kind == "list" else ()
    return bool(items) and all(map(_is_integer, items))


def copies(part: Value) -> bool:
    if isinstance(part, Tensor):
        return part.shape.has_dimensions or _is_mask(part)
    return isinstance(part, Range) or _is_index_list(part)


def _consumed(part: Value) -> int | None:
    """How many dimensions a part of an index uses."""
    if isinstance(part, Tensor):
        if _is_mask(part):
            return part.shape.rank
        return 1 if dtypes.is_integral(part.facts.dtype) or part.shape.rank == 1 else None
    if is_none(part) or constant(part) is ...:
        return 0
    return 1 if _is_basic(part) or copies(part) else None


def indexed(op: Op | None, shape: Shape, layout: Layout, parts: Sequence[Value]) -> Indexed:
    """Without an op, this follows NumPy's rules and reports nothing."""
    step = tuple(map(_key, parts))
    is_view = False if any(map(copies, parts)) else True if all(map(_is_basic, parts)) else None
    spelled = _spelled_out(op, shape, parts)
    found = spelled and _walk(op, spelled[0], layout, spelled[1])
    if found and op is not None and shape.rest and (trimmed := _trimmed_from_end(parts)):
        breaks = layouts.Breaks(found[0], 2, is_between_rows=trimmed > 1)
        return Indexed(found[0], layouts.broken(shape, layout, breaks, op.at), is_view, step)
    if found:
        return Indexed(*found, is_view, step)
    if op is not None and shape.rest and _trims_columns(parts):
        return Indexed(*_trimmed(op, shape, layout, parts), is_view, step)
    has_dimensions = is_view is False or any(isinstance(part, Slice) or is_none(part) for part in parts)
    has_dimensions |= len(shape.dims) > len(parts) and all(isinstance(part, Symbolic | Tensor) for part in parts)
    stays_dense = layout.is_contiguous and len(parts) == 1 and _takes_whole_rows(parts[0])
    return Indexed(Shape.unknown(has_dimensions), layouts.CONTIGUOUS if stays_dense else layouts.UNKNOWN, is_view, step)


def _takes_whole_rows(part: Value) -> bool:
    return is_none(part.step) if isinstance(part, Slice) else _is_integer(part)


def _trims(part: Value) -> bool:
    """A single column does not count, as its elements are evenly spaced."""
    bounds = part.constant() if isinstance(part, Slice) else None
    if bounds is None or bounds.step is not None or (bounds.stop or 0) - (bounds.start or 0) == 1:
        return False
    return (bounds.start or 0) > 0 or (bounds.stop or 0) < 0


def _trimmed_from_end(parts: Sequence[Value]) -> int:
    """1 for `[..., 1:]` and 2 for `[..., :-1, :]`, where the dots are taken to stand for a batch. Otherwise 0."""
    is_trimmed = len(parts) > 1 and _trims(parts[1]) and all(_key(part) == WHOLE for part in parts[2:])
    return len(parts) - 1 if is_trimmed else 0


def _trims_columns(parts: Sequence[Value]) -> bool:
    """As `[:, 1:]`, `[:, :-1, :]` and `[:, channel, ...]` do, whatever the sizes."""
    others = (part for part in (*parts[:1], *parts[2:]) if part is parts[0] or constant(part) is not ...)
    if len(parts) < 2 or any(_key(part) != WHOLE for part in others):
        return False
    return _trims(parts[1]) or (_is_integer(parts[1]) and len(parts) > 2)


def _trimmed(op: Op, shape: Shape, layout: Layout, parts: Sequence[Value]) -> tuple[Shape, Layout]:
    """For an unknown rank. A part after the second shows that there is a last dimension, which is left as it is."""
    result = Shape(shape.with_last(1).dims[-1:] if isinstance(parts[-1], Slice) and parts[2:] else (), Rest(True))
    is_between_rows = bool(result.dims) and (isinstance(parts[1], Slice) or len(parts) > 3)
    return result, layouts.broken(shape, layout, layouts.Breaks(result, 2, is_between_rows), op.at)


def _spelled_out(op: Op | None, shape: Shape, parts: Sequence[Value]) -> tuple[Shape, list[Value]] | None:
    """The shape and the index, with a part for each of the dimensions."""
    counts = [_consumed(part) for part in parts]
    gaps = [position for position, part in enumerate(parts) if constant(part) is ...]
    if None in counts or len(gaps) > 1 or (shape.rest and gaps != [0]):
        return None
    used = sum(count or 0 for count in counts)
    shape = shape.with_last(used)
    if used > len(shape.dims):
        if not shape.rest:
            indices = "an index" if used == 1 else f"{used} indices"
            _report(op, f"{{input}} has shape {shape}, which is too few dimensions for {indices}")
        return None
    filler = [Slice(NONE, NONE, NONE)] * (len(shape.dims) - used)
    if gaps and not filler and any(map(copies, parts)):  # an empty `...` between indices is a special case
        return None
    gap = gaps[0] if gaps else len(parts)
    return shape, [*parts[:gap], *filler, *parts[gap + 1 :]]


def _report(op: Op | None, problem: str) -> None:
    if op is not None:
        report(op, problem)


def _fits(op: Op | None, shape: Shape, axis: int, part: Value) -> bool:
    """Whether an index that is not a slice stays within the dimensions that it uses."""
    if isinstance(part, Tensor):
        if _is_mask(part) and any(map(differ, part.shape.dims, shape.dims[axis:])):
            _report(op, f"{{input}} has shape {shape}, which a mask of shape {part.shape} does not match")
            return False
        return True
    size, is_listed = shape.dims[axis], isinstance(part, Ordered) and part.items.exact and shape.count != 0
    for position in map(constant, part.items.values if is_listed and isinstance(part, Ordered) else [part]):
        if isinstance(size, int) and isinstance(position, int) and not -size <= position < size:
            _report(op, f"{{input}} has shape {shape}, so index {position} is outside dimension {axis}")
            return False
    return True


def _settles_strides(part: Slice, dims: Sequence[Size], size: Size) -> bool:
    """Whether it is clear if the slice, which gave the last of `dims` out of `size`, leaves gaps between rows."""
    if part.constant() is None and is_none(part.step) and (least(size - dims[-1]) or 0) > 0:
        return True
    if all(size == 1 for size in dims[:-1]) and is_none(part.step):
        return True
    bounds = part.constant()
    return bounds is not None and (isinstance(dims[-1], int) or bounds.stop is None or bounds.stop < 0)


def _walk(op: Op | None, shape: Shape, layout: Layout, parts: Sequence[Value]) -> tuple[Shape, Layout] | None:
    old = layout.of(shape)
    dims: list[Size] = []
    strides: list[int] = []
    picks: list[tuple[int, Shape]] = []
    axis, has_strides = 0, old is not None
    for part in parts:
        if is_none(part):
            dims.append(1)
            strides.append(1)
        elif isinstance(part, Slice):
            step = constant(part.step) if isinstance(constant(part.step), int) else 1
            if step < 0 and op is not None:
                _report(op, "a tensor cannot be sliced with a negative step; `flip` reverses {input}")
                return None
            dims.append(_sliced(shape.dims[axis], part, shape.rest is not None and axis + 1 == len(shape.dims)))
            strides.append(old[axis] * step if old else 0)
            has_strides &= _settles_strides(part, dims, shape.dims[axis])
        elif not _fits(op, shape, axis, part):
            return None
        elif _acts_as_integer(part):
            has_strides &= _is_integer(part)
        else:
            picks.append((len(dims), _picked(part)))
        axis += _consumed(part) or 0
    result = Shape(tuple(dims), shape.rest)
    if not picks:
        return result, layouts.strided(result, strides if has_strides else None, layout.at or (op.at if op else None))
    if op is None and any(map(_acts_as_integer, parts)):  # NumPy places the picked dimensions differently then
        return None
    placed = _with_picks(result, picks)
    return None if placed is None else (placed, layouts.UNKNOWN)


def _acts_as_integer(part: Value) -> bool:
    return _is_integer(part) or (isinstance(part, Tensor) and part.shape.rank == 0 and not _is_mask(part))


def _with_picks(shape: Shape, picks: Sequence[tuple[int, Shape]]) -> Shape | None:
    """Index tensors broadcast together. Their dimensions stay in place if they are adjacent, else they go first."""
    picked: Shape | None = picks[0][1]
    for _, other in picks[1:]:
        picked = picked and broadcast(picked, other)
    positions = {position for position, _ in picks}
    if picked is None or picked.rest or (shape.rest and len(positions) > 1):
        return None
    position = positions.pop() if len(positions) == 1 else 0
    return shape.replacing([*shape.dims[:position], *picked.dims, *shape.dims[position:]])


def _picked(part: Value) -> Shape:
    if isinstance(part, Tensor):
        return Shape.of_rank(1) if _is_mask(part) or part.facts.dtype is None else part.shape
    count = part.items.size if isinstance(part, Ordered) else None
    return Shape((fresh() if count is None else count,))
