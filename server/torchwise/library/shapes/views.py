"""Ops that give the same elements another shape or order."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.containers import Ordered
from torchwise.engine.operators import size_of
from torchwise.engine.sizes import Size, differ, divide, fresh, product, sample
from torchwise.library.events import Reshaped
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.dtypes import DType
from torchwise.library.facts.shape import Rest, Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.ops.sizes import shape_from
from torchwise.library.shapes.base import Parts, View, axis_of, fail, ranked, rule, tensor
from torchwise.library.tensor import Tensor

REORDERED = "reordered"


def _asked(op: Op, *names: str) -> Shape:
    if op.name.endswith("_as"):
        return tensor(op, "other").shape
    value = op.given(*names)
    if value is None or isinstance(value, DType):
        raise Undecided
    return shape_from(op.it, value)


def _times(sizes: Sequence[Size]) -> str:
    return "×".join(map(str, sizes)) + (
        f" = {product(sizes)}" if len(sizes) > 1 and isinstance(product(sizes), int) else ""
    )


def inferred(op: Op, old: Shape, new: Shape) -> Shape:
    """Fill in -1, and check that the number of elements stays the same."""
    if new.rest:
        return new
    given, count = [size for size in new.dims if size != -1], old.count
    if count is None or len(given) < len(new.dims) - 1:
        return Shape.of(fresh() if size == -1 else size for size in new.dims)
    if len(given) == len(new.dims):
        if differ(count, product(given)) and "?" not in str(count):
            fail(op, f"{{input}} has {_times(old.dims) or 1} elements, but shape {new} holds {product(given)}")
        return new
    missing = divide(count, product(given))
    if missing is None and isinstance(count, int) and isinstance(product(given), int):
        fail(op, f"{{input}} has {_times(old.dims) or 1} elements, which is no multiple of {_times(given)}")
    return Shape.of((fresh() if missing is None else missing) if size == -1 else size for size in new.dims)


def _matched(old: Sequence[Size], new: Sequence[Size]) -> list[Size] | None:
    """The new sizes in terms of the old, where at most one of them has to be solved for."""
    if product(old) == product(new):
        return list(new)
    left = right = 0
    while left < min(len(old), len(new) - 1) and old[left] == new[left]:
        left += 1
    while left + right < min(len(old), len(new) - 1) and old[-1 - right] == new[-1 - right]:
        right += 1
    if left + right != len(new) - 1:
        return None
    return [*new[:left], product(old[left : len(old) - right]), *new[len(new) - right :]]


def reshaped(op: Op, source: Tensor, shape: Shape) -> View:
    """A view if the strides allow it, else a copy."""
    old, layout = source.shape, source.facts.layout
    allowed, strides = (True, None) if layout.is_contiguous else (None, None)
    old_strides, old_sizes = layout.of(old), layouts.sampled(old)
    sizes = None if shape.rest or old.rest else _matched(old.dims, shape.dims)
    if not layout.is_contiguous and old_strides and old_sizes and sizes and all(sample(size) > 0 for size in sizes):
        strides = layouts.view_strides(old_sizes, old_strides, [sample(size) for size in sizes])
        allowed, strides = strides is not None, strides if sizes == list(shape.dims) else None
    op.it.emit(Reshaped(op, source, shape, allowed))
    if allowed is False:
        op.has_failed = op.name in ("view", "view_as")
        return View(shape, layouts.CONTIGUOUS, alias="copy")
    result = layout if layout.is_contiguous else layouts.strided(shape, strides, layout.at)
    return View(shape, result, None if layout.is_contiguous else object(), "view" if allowed else None)


@rule("view", "reshape", "view_as", "reshape_as")
def _reshape(op: Op) -> View:
    source = tensor(op)
    return reshaped(op, source, inferred(op, source.shape, _asked(op, "size", "shape")))


@rule("flatten", "ravel")
def _flatten(op: Op) -> View:
    source, start, end = tensor(op), op.integer("start_dim", default=0), op.integer("end_dim", default=-1)
    shape = source.shape
    if shape.rest and start >= 0 and end == -1:
        return reshaped(op, source, Shape((*(shape.rest.front(axis) for axis in range(min(start, 8))), fresh())))
    if shape.rank == 0:
        return reshaped(op, source, Shape((1,)))
    shape, first = axis_of(op, shape, start)
    shape, last = axis_of(op, shape, end)
    if last < first:
        raise Undecided
    result = reshaped(
        op,
        source,
        shape.replacing([*shape.dims[:first], product(shape.dims[first : last + 1]), *shape.dims[last + 1 :]]),
    )
    return result._replace(alias="maybe") if first == last or op.name == "ravel" else result


@rule("unflatten")
def _unflatten(op: Op) -> View:
    source = tensor(op)
    shape, axis = axis_of(op, source.shape, op.integer("dim"))
    inner = inferred(op, Shape((shape.dims[axis],)), _asked(op, "sizes", "unflattened_size"))
    if inner.rest:
        raise Undecided
    return reshaped(op, source, shape.replacing([*shape.dims[:axis], *inner.dims, *shape.dims[axis + 1 :]]))


def permuted(op: Op, source: Tensor, shape: Shape, order: Sequence[int]) -> View:
    result, layout = shape.replacing([shape.dims[axis] for axis in order]), source.facts.layout
    strides = layout.of(shape)
    is_same = list(order) == sorted(order)
    return View(
        result,
        layouts.strided(result, strides and [strides[axis] for axis in order], op.at),
        None if is_same else REORDERED,
    )


@rule("permute")
def _permute(op: Op) -> View:
    source, order = tensor(op), op.integers("dims")
    shape = source.assume_rank(op.it, len(order))
    if shape is None:
        fail(op, f"{{input}} has shape {source.shape}, but the permutation names {len(order)} dimensions")
    if sorted(axis % len(order) for axis in order) != list(range(len(order))):
        raise Undecided
    return permuted(op, source, shape, [axis % len(order) for axis in order])


@rule("transpose", "swapaxes", "swapdims")
def _transpose(op: Op) -> View | Shape:
    source, axes = tensor(op), (op.integer("dim0", "axis0"), op.integer("dim1", "axis1"))
    if source.shape.rest and max(axes) >= 0:
        return Shape.unknown(has_dimensions=True)
    shape = source.shape.with_last(-min(axes))
    first, second = (axis_of(op, shape, axis)[1] for axis in axes)
    order = list(range(len(shape.dims)))
    order[first], order[second] = second, first
    return permuted(op, source, shape, order)


@rule("t")
def _t(op: Op) -> View:
    source = tensor(op)
    shape = source.shape if source.shape.rank in (0, 1) else source.assume_rank(op.it, 2)
    if shape is None:
        fail(op, f"`t()` takes at most 2 dimensions, but {{input}} has shape {source.shape}")
    return permuted(op, source, shape, range(len(shape.dims))[::-1])


@rule("movedim", "moveaxis")
def _movedim(op: Op) -> View:
    source, order = tensor(op), list(range(len(ranked(op))))
    start, end = (axis_of(op, source.shape, op.integer(name))[1] for name in ("source", "destination"))
    order.insert(end, order.pop(start))
    return permuted(op, source, source.shape, order)


def _kept(
    op: Op, shape: Shape, axes: Sequence[int | None], sizes: Sequence[Size] | None = None, step: object = None
) -> View:
    """A view whose dimensions are the given old ones, with `None` for a new dimension of size 1."""
    layout = tensor(op).facts.layout
    result = shape.replacing(sizes or [1 if axis is None else shape.dims[axis] for axis in axes])
    if layout.is_contiguous and step is None:
        return View(result, layout)
    strides = layout.of(shape)
    return View(
        result,
        layouts.strided(
            result, strides and [1 if axis is None else strides[axis] for axis in axes], layout.at or op.at
        ),
        step,
    )


@rule("unsqueeze")
def _unsqueeze(op: Op) -> View:
    source, dim = tensor(op), op.integer("dim")
    if source.shape.rest and dim >= 0:
        rest = Rest(is_present=True, first=1 if dim == 0 else source.shape.size(0))
        layout = source.facts.layout
        return View(Shape((), rest), layout if layout.is_contiguous else layouts.UNKNOWN)
    shape, position = axis_of(op, source.shape, dim, extra=1)
    return _kept(op, shape, [*range(position), None, *range(position, len(shape.dims))])


@rule("squeeze")
def _squeeze(op: Op) -> View:
    shape = tensor(op).shape
    asked = range(len(ranked(op))) if op.given("dim") is None and not op.call.partial else op.integers("dim")
    shape = shape.with_last(-min(asked, default=0))
    axes = [axis_of(op, shape, axis)[1] for axis in asked]
    if any(not isinstance(shape.dims[axis], int) for axis in axes):
        raise Undecided
    return _kept(op, shape, [axis for axis, size in enumerate(shape.dims) if axis not in axes or size != 1])


@rule("expand", "expand_as", "broadcast_to")
def _expand(op: Op) -> View | Shape:
    source, asked = tensor(op), _asked(op, "size", "sizes")
    if asked.rest or source.shape.rest:
        return asked.replacing([fresh() if size == -1 else size for size in asked.dims])
    old, added = source.shape.dims, len(asked.dims) - len(source.shape.dims)
    if added < 0:
        fail(op, f"{{input}} has shape {source.shape}, and `{op.name}` cannot drop dimensions to give {asked}")
    dims, strides, known = [], [], source.facts.layout.of(source.shape)
    for axis, size in enumerate(asked.dims):
        before = 1 if axis < added else old[axis - added]
        if size != -1 and isinstance(before, int) and before != 1 and differ(before, size):
            fail(
                op,
                f"only a dimension of size 1 can be expanded, but {{input}} has shape {source.shape} and the target is {asked}",
            )
        dims.append(before if size == -1 else size)
        known = known if before == 1 or dims[-1] == before else None
        strides.append(0 if before == 1 or known is None else known[axis - added])
    return View(Shape.of(dims), layouts.strided(Shape.of(dims), None if known is None else strides, op.at), object())


@rule("repeat", "tile")
def _repeat(op: Op) -> Shape:
    old, times = ranked(op), _asked(op, "repeats", "dims", "size", "sizes")
    if times.rest:
        return Shape.unknown(has_dimensions=True)
    if len(times.dims) < len(old) and op.name == "repeat":
        fail(op, f"{{input}} has shape {Shape(old)}, so `repeat` needs at least {len(old)} counts")
    rank = max(len(old), len(times.dims))
    padded = [(1,) * (rank - len(sizes)) + sizes for sizes in (old, times.dims)]
    return Shape.of(size * count for size, count in zip(*padded, strict=True))


def _along(op: Op, size: Size | None, default: int | None = None) -> View:
    """A view of a part of one dimension, or without it."""
    shape, axis = axis_of(op, tensor(op).shape, op.integer("dim", default=default))
    axes = [other for other in range(len(shape.dims)) if other != axis or size is not None]
    sizes = [size if other == axis and size is not None else shape.dims[other] for other in axes]
    view = _kept(op, shape, axes, sizes, object())
    return view if isinstance(size, int | None) or axis == 0 else view._replace(layout=layouts.UNKNOWN)


def _extent(op: Op) -> Size:
    shape, axis = axis_of(op, tensor(op).shape, op.integer("dim", default=0))
    return shape.dims[axis]


rule("select")(lambda op: _along(op, None))
rule("narrow")(lambda op: _along(op, op.size("length")))


@rule("unbind")
def _unbind(op: Op) -> Parts:
    count = _extent(op)
    is_listed = isinstance(count, int) and count <= 16
    return Parts([_along(op, None, 0) for _ in range(count if is_listed and isinstance(count, int) else 2)], is_listed)


@rule("chunk", "split")
def _split(op: Op) -> Parts:
    given = op.given("chunks", "split_size", "split_size_or_sections")
    if isinstance(given, Ordered):
        sizes = [fresh() if size is None else size for size in map(size_of, given.items.values)]
        if not given.items.exact:
            raise Undecided
        try:
            if differ(sum(sizes), _extent(op)):
                fail(op, f"the parts add up to {sum(sizes)}, but that dimension of {{input}} has size {_extent(op)}")
            return Parts([_along(op, size, 0) for size in sizes])
        except Undecided:
            return Parts([Shape.unknown(has_dimensions=True) for _ in sizes])
    number = op.size("chunks", "split_size", "split_size_or_sections")
    try:
        extent = _extent(op)
    except Undecided:
        return Parts([Shape.unknown(has_dimensions=True) for _ in range(2)], exact=False)
    if isinstance(extent, int) and isinstance(number, int) and number > 0 and extent > 0:
        size = -(-extent // number) if op.name == "chunk" else number
        if extent <= 16 * size:
            return Parts([_along(op, min(size, extent - start), 0) for start in range(0, extent, size)])
    elif op.name == "chunk" and isinstance(number, int) and 0 < number <= 16:
        part = divide(extent, number)
        return Parts([_along(op, fresh() if part is None else part, 0) for _ in range(number)])
    return Parts([_along(op, fresh(), 0) for _ in range(2)], exact=False)
