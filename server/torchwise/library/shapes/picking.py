"""Ops that pick or place elements by index, rank or mask."""

from __future__ import annotations

from torchwise.engine.sizes import fresh
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import axis_of, check_values, described, exceeds, fail, rule, shape_of, tensor
from torchwise.library.shapes.reductions import resized


@rule("topk")
def _topk(op: Op) -> Shape:
    shape, k, axis = tensor(op).shape, op.size("k"), op.integer("dim", default=-1)
    extent = shape.size(axis)
    if extent is not None and exceeds(k, extent):
        fail(op, f"{described(op)}, so dimension {axis} has fewer than {k} entries to pick from")
    return resized(op, k, -1)


def _check_indices(op: Op) -> None:
    axis = op.integer("dim")
    extent = tensor(op).shape.size(axis)
    if isinstance(extent, int):
        check_values(op, "index", extent, f"dimension {axis} of {{input}} has size {extent}")


@rule("index_select")
def _index_select(op: Op) -> Shape:
    index = tensor(op, "index").shape
    if (index.rank or 0) > 1:
        fail(op, f"`index_select` takes a vector of indices, but {described(op, 'index')}")
    shape = resized(op, fresh() if index.count is None else index.count)
    if shape.count != 0:
        _check_indices(op)
    return shape


@rule("repeat_interleave")
def _repeat_interleave(op: Op) -> Shape:
    shape, times = tensor(op).shape, op.size("repeats")
    if op.call.partial or op.given("repeats") is None:
        raise Undecided
    extent = shape.count if op.given("dim") is None else shape.size(op.integer("dim"))
    size = extent * times if extent is not None and isinstance(times, int) else fresh()
    return Shape((size,)) if op.given("dim") is None else resized(op, size)


def _check_within(op: Op, name: str, free_axis: int | None) -> None:
    """The index must have as many dimensions as that operand, and be no larger in any but the free one."""
    index, other = shape_of(op, "index"), shape_of(op, name)
    if not index.rank or not other.rank:
        return
    if index.rank != other.rank:
        fail(op, f"{described(op, name, 'index')}, but `{op.name}` needs as many dimensions in both")
    for axis, (size, room) in enumerate(zip(index.dims, other.dims, strict=True)):
        if axis != free_axis and exceeds(size, room):
            fail(op, f"{described(op, name, 'index')}, so the index is too large in dimension {axis}")


@rule("gather", "scatter", "scatter_add", "scatter_reduce")
def _gather_or_scatter(op: Op) -> Shape:
    source, index = tensor(op).shape, shape_of(op, "index")
    if source.rank and index.count != 0 and type(op.constant_or_none("dim")) is int:
        _check_within(op, "input", axis_of(op, source, op.integer("dim"))[1])
        _check_within(op, "src", None)
        _check_indices(op)
    return index if op.name == "gather" else source


@rule("multinomial")
def _multinomial(op: Op) -> Shape:
    shape, count = tensor(op).shape.with_last(1), op.size("num_samples")
    if shape.rank not in (1, 2, None):
        fail(op, f"`multinomial` takes 1 or 2 dimensions, but {described(op)}")
    if op.flag("replacement") is False and exceeds(count, shape.dims[-1]):
        fail(op, f"{described(op)}, which has too few categories for {count} samples without replacement")
    return shape.replacing([*shape.dims[:-1], count])


@rule("one_hot")
def _one_hot(op: Op) -> Shape:
    shape, classes = tensor(op).shape, op.size("num_classes", default=-1)
    if isinstance(classes, int) and classes > 0:
        check_values(op, "input", classes, f"there are {classes} classes")
    return shape.replacing([*shape.dims, fresh() if classes == -1 else classes])


@rule("nonzero", "argwhere")
def _nonzero(op: Op) -> Shape:
    rank = tensor(op).shape.rank
    return Shape((fresh(), fresh() if rank is None else rank))


rule("masked_select", "bincount")(lambda op: Shape.of_rank(1))
rule("take")(lambda op: tensor(op, "index").shape)
rule("bucketize", "searchsorted", "isinf")(lambda op: tensor(op, "input").shape)
