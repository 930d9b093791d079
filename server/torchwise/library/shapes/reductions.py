"""Ops that reduce dimensions, or run along them."""

from __future__ import annotations

from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import Size, floor_divide
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import axis_of, broadcast, broadcast_all, check_axis, described, fail, rule, tensor

LOST_DIMENSION = "lost dimension"
"""Noted for a call that takes a dimension from a tensor of unknown rank."""
_SPREADS = ("std", "var", "std_mean", "var_mean")


def reduced(op: Op, shape: Shape, asked: list[int], keeps: bool) -> Shape:
    if shape.rest and not keeps:
        op.it.memo[op.at.node, LOST_DIMENSION] = True
    if shape.rest and max(asked) >= 0:
        return Shape.unknown(has_dimensions=keeps or min(asked) > 0)
    shape = shape.with_last(-min(asked))
    for axis in asked:
        check_axis(op, shape, axis)
    axes = {axis_of(op, shape, axis)[1] for axis in asked if shape.rank != 0}
    if keeps:
        return shape.replacing([1 if axis in axes else size for axis, size in enumerate(shape.dims)])
    return shape.replacing([size for axis, size in enumerate(shape.dims) if axis not in axes])


def _keeps_dimensions(op: Op) -> bool:
    keeps = op.flag("keepdim")
    if keeps is None or op.call.partial:
        raise Undecided
    return keeps


@rule("sum", "mean", "prod", "amax", "amin", "argmax", "argmin", "logsumexp", "any", "all", "norm", *_SPREADS)
@rule("max", "min", "median", "nanmedian", "nansum", "nanmean", "count_nonzero", "vector_norm", "aminmax")
def _reduce(op: Op) -> Shape:
    if op.given("other") is not None:
        return broadcast_all(op)
    shape, keeps = tensor(op).shape, _keeps_dimensions(op)
    if op.given("dim") is None:
        if keeps or (op.name in _SPREADS and len(op.call.args) > 1):
            raise Undecided
        return SCALAR
    asked = op.integers("dim")
    if not asked or any(isinstance(axis, bool) for axis in asked):  # the second argument of `std` may be `unbiased`
        raise Undecided
    return reduced(op, shape, asked, keeps)


@rule("kthvalue", "mode")
def _reduce_last(op: Op) -> Shape:
    return reduced(op, tensor(op).shape, [op.integer("dim", default=-1)], _keeps_dimensions(op))


def _pair(op: Op) -> Shape:
    shape = broadcast(tensor(op, "x1").shape, tensor(op, "x2").shape)
    if shape is None:
        fail(op, f"{described(op, 'x1', 'x2')}, which do not broadcast")
    return shape


@rule("cosine_similarity")
def _cosine_similarity(op: Op) -> Shape:
    shape, axis = _pair(op), op.integer("dim", default=1)
    if shape.rank is not None and not -shape.rank <= axis < shape.rank:
        raise Undecided
    return reduced(op, shape, [axis], keeps=False)


rule("pairwise_distance")(lambda op: reduced(op, _pair(op), [-1], _keeps_dimensions(op)))


@rule("softmax", "log_softmax", "softmin", "cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")
@rule("sort", "argsort", "flip", "roll")
def _along_dimensions(op: Op) -> Shape:
    shape, given = tensor(op).shape, op.given("dim", "dims")
    values = given.items.present() if isinstance(given, Ordered) else [given]
    if shape.count != 0:
        for axis in (getattr(value, "value", None) for value in values):
            if type(axis) is int:
                check_axis(op, shape, axis)
    return shape.with_last(1) if shape.rest and op.name.endswith("sort") else shape  # nobody sorts one number


def resized(op: Op, size: Size, default: int | None = None) -> Shape:
    """The input's shape, with another size in the op's dimension."""
    shape, dim = tensor(op).shape, op.integer("dim", default=default)
    if shape.rest and dim >= 0:
        return Shape.unknown(has_dimensions=True)
    if shape.rank == 0 and op.name in ("topk", "index_select"):
        check_axis(op, shape, dim)
        return shape
    shape, axis = axis_of(op, shape, dim)
    return shape.replacing([*shape.dims[:axis], size, *shape.dims[axis + 1 :]])


@rule("glu")
def _glu(op: Op) -> Shape:
    shape, axis = axis_of(op, tensor(op).shape, op.integer("dim", default=-1))
    size = shape.dims[axis]
    if isinstance(size, int) and size % 2:
        fail(op, f"{described(op)}, but {{layer}} needs an even size in dimension {axis} to halve it")
    return resized(op, floor_divide(size, 2), -1)
