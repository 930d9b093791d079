"""Ops that reduce, pick along or join dimensions."""

from __future__ import annotations

from torchwise.engine.containers import Ordered
from torchwise.engine.sizes import Size, differ, fresh
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import Parts, axis_of, broadcast_all, fail, rule, tensor


@rule("sum", "mean", "prod", "amax", "amin", "argmax", "argmin", "std", "var", "logsumexp", "any", "all", "norm")
@rule("max", "min", "median", "nansum", "nanmean", "count_nonzero", "vector_norm", "std_mean", "var_mean", "aminmax")
def _reduce(op: Op) -> Shape:
    if op.given("other") is not None:
        return broadcast_all(op)
    shape, keeps = tensor(op).shape, op.flag("keepdim")
    if keeps is None or op.call.partial or isinstance(op.args.get("dim"), Ordered) and not op.integers("dim"):
        raise Undecided
    if op.given("dim") is None:
        if keeps or op.name in ("std", "var", "std_mean", "var_mean") and len(op.call.args) > 1:
            raise Undecided
        return SCALAR
    asked = op.integers("dim")
    if any(isinstance(axis, bool) for axis in asked):
        raise Undecided
    if shape.rest and max(asked) >= 0:
        return Shape.unknown(has_dimensions=keeps or min(asked) > 0)
    shape = shape.with_last(-min(asked))
    axes = {axis_of(op, shape, axis)[1] for axis in asked}
    return shape.replacing(
        [1 if axis in axes else size for axis, size in enumerate(shape.dims) if keeps or axis not in axes]
    )


def _resized(op: Op, size: Size, default: int | None = None) -> Shape:
    source, dim = tensor(op), op.integer("dim", default=default)
    if source.shape.rest and dim >= 0:
        return Shape.unknown(has_dimensions=True)
    shape, axis = axis_of(op, source.shape, dim)
    return shape.replacing([*shape.dims[:axis], size, *shape.dims[axis + 1 :]])


rule("topk")(lambda op: _resized(op, op.size("k"), -1))
rule("index_select")(lambda op: _resized(op, tensor(op, "index").shape.count or fresh()))
rule("repeat_interleave")(
    lambda op: Shape.of_rank(1) if op.given("dim") is None and not op.call.partial else _resized(op, fresh())
)
rule("masked_select")(lambda op: Shape.of_rank(1))
rule("one_hot")(
    lambda op: tensor(op).shape.replacing(
        [*tensor(op).shape.dims, op.size("num_classes") if op.size("num_classes") != -1 else fresh()]
    )
)


@rule("softmax", "log_softmax", "cumsum", "cumprod", "sort", "argsort")
def _along_one_dimension(op: Op) -> Shape:
    shape = tensor(op).shape
    if shape.rank and isinstance(dim := getattr(op.given("dim"), "value", None), int):
        axis_of(op, shape, dim)
    return shape


@rule("gather")
def _gather(op: Op) -> Shape:
    source, index = tensor(op).shape, tensor(op, "index").shape
    if source.rank and index.rank and source.rank != index.rank and index.count != 0:
        fail(
            op,
            f"{{input}} has shape {source} and {{index}} has shape {index}, but `gather` needs as many dimensions in both",
        )
    return index


@rule("nonzero")
def _nonzero(op: Op) -> Shape | Parts:
    rank = tensor(op).shape.rank
    if op.flag("as_tuple") is False:
        return Shape((fresh(), fresh() if rank is None else rank))
    return Parts([Shape.of_rank(1)] * (rank or 2), exact=bool(rank))


@rule("meshgrid")
def _meshgrid(op: Op) -> Parts:
    if op.others or not _is_listed(op) or not op.operands:
        raise Undecided
    sizes = [operand.tensor.shape.count or fresh() for operand in op.operands]
    if op.constant("indexing") == "xy":
        sizes[:2] = sizes[1::-1]
    return Parts([Shape.of(sizes)] * len(sizes))


def _is_listed(op: Op) -> bool:
    value = op.given("tensors")
    return not op.call.spread and (not isinstance(value, Ordered) or value.items.exact)


@rule("cat", "concat", "concatenate", "stack")
def _join(op: Op) -> Shape:
    shapes, is_stack = [operand.tensor.shape for operand in op.operands], op.name == "stack"
    is_whole = _is_listed(op) and not op.others
    if not is_stack:  # a 1-dim tensor that is empty joins anything
        is_whole &= all(
            shape.rank != 1 or isinstance(shape.dims[0], int) or all(other.rank == 1 for other in shapes)
            for shape in shapes
        )
        shapes = [shape for shape in shapes if shape.dims != (0,) or shape.rest] or shapes
    known = [shape for shape in shapes if not shape.rest and (is_stack or is_whole or shape.rank != 1)]
    if not known or (not is_stack and known[0].rank == 0):
        if known:
            fail(op, f"`{op.name}` cannot join tensors without dimensions; `stack` can")
        return Shape.unknown(has_dimensions=True)
    try:
        first, axis = axis_of(op, known[0], op.integer("dim", default=0), extra=is_stack)
    except Undecided:
        return Shape.unknown(has_dimensions=True)
    dims = list(first.dims)
    for shape in known[1:]:
        pairs = [
            (a, b)
            for position, (a, b) in enumerate(zip(first.dims, shape.dims, strict=False))
            if is_stack or position != axis
        ]
        if shape.rank != first.rank or any(differ(a, b) for a, b in pairs):
            if not _is_listed(op):
                return Shape.unknown(has_dimensions=True)
            needs = "equal shapes" if is_stack else f"equal sizes outside dimension {axis}"
            fail(op, f"`{op.name}` needs {needs}, but is given {first} and {shape}")
    if is_stack:
        listed = op.given("tensors")
        dims.insert(axis, (listed.items.size if isinstance(listed, Ordered) else None) or fresh())
    else:
        dims[axis] = sum(shape.dims[axis] for shape in known) if is_whole and len(known) == len(shapes) else fresh()
    return Shape.of(dims)
