"""Ops that regroup a tensor's elements without changing their order."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.sizes import Size, differ, divide, fresh, may_be_one, product, sample
from torchwise.library.events import Reshaped
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.dtypes import DType
from torchwise.library.facts.shape import MAX_RANK, Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.ops.sizes import shape_from
from torchwise.library.shapes.base import View, axis_of, check_axis, fail, rule, tensor
from torchwise.library.tensor import Tensor


def asked_shape(op: Op, *names: str) -> Shape:
    if op.name.endswith("_as"):
        return tensor(op, "other").shape
    value = op.given(*names)
    if value is None or isinstance(value, DType):
        raise Undecided
    return shape_from(op.it, value)


def _times(sizes: Sequence[Size]) -> str:
    """The arithmetic, such as "4×5 = 20"."""
    factors, total = "×".join(map(str, sizes)) or "1", product(sizes)
    return f"{factors} = {total}" if len(sizes) > 1 and isinstance(total, int) else factors


def _filled(shape: Shape, size: Size | None) -> Shape:
    """The shape with this size, or else an unknown one, in place of -1."""
    return shape.replacing([(fresh() if size is None else size) if own == -1 else own for own in shape.dims])


def _solved(op: Op, old: Shape, new: Shape) -> Shape:
    """Fill in -1, and check that the number of elements stays the same."""
    old = old.beside(new)
    given = [size for size in new.dims if size != -1]
    count, held, gaps = product(old.dims), product(given), len(new.dims) - len(given)
    if gaps > 1:
        fail(op, f"only one size can be -1, but the shape for {{input}} is {new}")
    if old.rest is not new.rest:
        if (
            new.rest is None
            and not gaps
            and isinstance(count, int)
            and isinstance(held, int)
            and count
            and held % count
        ):
            fail(op, f"{{input}} has a multiple of {_times(old.dims)} elements, but shape {new} holds {held}")
        return _filled(new, None)
    has = f"{{input}} has {_times(old.dims)} elements{' in its last dimensions' if old.rest else ''}"
    if not gaps and differ(count, held) and "?" not in str(count):
        fail(op, f"{has}, but shape {new} holds {held}")
    missing = divide(count, held)
    if gaps and missing is None and isinstance(count, int) and isinstance(held, int):
        fail(op, f"{has}, which is no multiple of {_times(given)}")
    return _filled(new, missing)


def _shared_ends(old: Sequence[Size], new: Sequence[Size]) -> tuple[int, int]:
    """How many sizes at the front and at the back stay as they are, leaving at least one new size between them."""
    most, left, right = min(len(old), len(new) - 1), 0, 0
    while left < most and old[left] == new[left]:
        left += 1
    while left + right < most and old[-1 - right] == new[-1 - right]:
        right += 1
    return left, right


def _matched(old: Sequence[Size], new: Sequence[Size]) -> list[Size] | None:
    """The new sizes in terms of the old, where at most one of them has to be solved for."""
    if product(old) == product(new):
        return list(new)
    left, right = _shared_ends(old, new)
    if left + right != len(new) - 1:
        return None
    return [*new[:left], product(old[left : len(old) - right]), *new[len(new) - right :]]


def _view_strides(source: Tensor, shape: Shape) -> tuple[bool | None, tuple[int, ...] | None]:
    """Whether a tensor that is not known to be contiguous has a view of that shape, and the view's strides."""
    breaks = source.facts.layout.breaks
    if breaks is not None and breaks.shape == source.shape and not shape.rest:
        as_rows = len(shape.dims) == 2 and shape.dims[-1:] == source.shape.dims[-1:]
        has_too_few = sum(size != 1 for size in shape.dims) < breaks.runs or (breaks.is_swapped and shape.rank == 2)
        return False if has_too_few or (as_rows and breaks.is_between_rows) else None, None
    old_strides, old_sizes = source.facts.layout.of(source.shape), layouts.sampled(source.shape)
    if old_strides is None or old_sizes is None or shape.rest:
        return None, None
    sizes = _matched(source.shape.dims, shape.dims)
    is_doubtful = any(size != 1 and may_be_one(size) for size in source.shape.dims)
    if not sizes or any(sample(size) <= 0 for size in sizes):
        left, right = _shared_ends(source.shape.dims, shape.dims)
        inner = slice(left, -right or None)
        has_too_few = sum(size != 1 for size in shape.dims[inner]) < len(
            layouts.runs(old_sizes[inner], old_strides[inner])
        )
        return False if has_too_few and not is_doubtful and not source.shape.is_concrete else None, None
    strides = layouts.view_strides(old_sizes, old_strides, [sample(size) for size in sizes])
    if strides is None and is_doubtful:
        return None, None
    return strides is not None, strides if sizes == list(shape.dims) else None


def _reshaped(op: Op, source: Tensor, shape: Shape) -> View:
    """A view if the strides allow it, else a copy."""
    layout = source.facts.layout
    is_allowed, strides = (True, None) if layout.is_contiguous else _view_strides(source, shape)
    op.it.emit(Reshaped(op, source, shape, is_allowed))
    if layout.is_contiguous:
        return View(shape, layout, alias="view")
    if is_allowed is False:
        op.has_failed |= op.name in ("view", "view_as")
        return View(shape, layouts.CONTIGUOUS, alias="copy")
    return View(shape, layouts.strided(shape, strides, layout.at), object(), "view" if is_allowed else None)


@rule("view", "reshape", "view_as", "reshape_as")
def _reshape(op: Op) -> View:
    source = tensor(op)
    return _reshaped(op, source, _solved(op, source.shape, asked_shape(op, "size", "shape")))


@rule("flatten")
def _flatten(op: Op) -> View:
    source, start, end = tensor(op), op.integer("start_dim", default=0), op.integer("end_dim", default=-1)
    shape = source.shape
    if shape.rest and 0 <= start <= MAX_RANK and end == -1:
        return _reshaped(op, source, Shape((*map(shape.rest.front, range(start)), fresh())))
    if shape.rank == 0:
        check_axis(op, shape, start)
        return _reshaped(op, source, Shape((1,)))
    shape = shape.with_last(-min(start, end))
    first, last = (axis_of(op, shape, axis)[1] for axis in (start, end))
    if last < first:
        raise Undecided
    if first == last:
        return View(shape, source.facts.layout, alias="same")
    merged = product(shape.dims[first : last + 1])
    return _reshaped(op, source, shape.replacing([*shape.dims[:first], merged, *shape.dims[last + 1 :]]))


@rule("ravel")
def _ravel(op: Op) -> View:
    source = tensor(op)
    count, is_contiguous = source.shape.count, source.facts.layout.is_contiguous
    shape = Shape((fresh() if count is None else count,))
    return View(shape, layouts.CONTIGUOUS, alias="view" if is_contiguous else "maybe")


@rule("unflatten")
def _unflatten(op: Op) -> View:
    source = tensor(op)
    shape, axis = axis_of(op, source.shape, op.integer("dim"))
    inner = _solved(op, Shape((shape.dims[axis],)), asked_shape(op, "sizes", "unflattened_size"))
    if inner.rest:
        raise Undecided
    return _reshaped(op, source, shape.replacing([*shape.dims[:axis], *inner.dims, *shape.dims[axis + 1 :]]))
