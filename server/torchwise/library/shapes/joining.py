"""Ops that put several tensors together."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import Size, differ, fresh
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import Parts, View, axis_of, fail, rule
from torchwise.library.tensor import Tensor


def _is_listed(op: Op) -> bool:
    """Whether the operands are the very items of the list, rather than samples of them."""
    value = op.given("tensors")
    return not op.call.spread and (not isinstance(value, Ordered) or value.items.exact)


def _shapes(op: Op) -> list[Shape]:
    return [operand.tensor.shape for operand in op.operands]


def _check_alike(op: Op, shapes: Sequence[Shape], free_axis: int | None) -> None:
    first, *others = shapes
    for shape in others:
        pairs = enumerate(zip(first.dims, shape.dims, strict=False))
        if shape.rank == first.rank and not any(differ(a, b) for axis, (a, b) in pairs if axis != free_axis):
            continue
        if not _is_listed(op):
            raise Undecided
        needs = "equal shapes" if free_axis is None else f"equal sizes outside dimension {free_axis}"
        fail(op, f"`{op.name}` needs {needs}, but is given {first} and {shape}")


def _stacked(op: Op) -> Shape:
    known = [shape for shape in _shapes(op) if not shape.rest]
    if not known:
        raise Undecided
    first, axis = axis_of(op, known[0], op.integer("dim", default=0), extra=1)
    _check_alike(op, known, None)
    listed = op.given("tensors")
    count = listed.items.size if isinstance(listed, Ordered) else None
    return Shape((*first.dims[:axis], count or fresh(), *first.dims[axis:]))


def _joined(op: Op, shapes: Sequence[Shape], dim: int) -> Shape:
    """A vector that is empty joins anything, so one that may be empty proves nothing."""
    is_whole = _is_listed(op) and not op.others
    all_vectors = all(shape.rank == 1 for shape in shapes)
    if not all_vectors and any(shape.rank == 1 and not shape.is_concrete for shape in shapes):
        is_whole = False
    shapes = [shape for shape in shapes if shape != Shape((0,))]
    known = [shape for shape in shapes if not shape.rest and (is_whole or shape.rank != 1)]
    if not known:
        raise Undecided
    if any(shape.rank == 0 for shape in known):
        fail(op, f"`{op.name}` cannot join tensors without dimensions; `stack` can")
    first, axis = axis_of(op, known[0], dim)
    _check_alike(op, known, axis)
    total = sum(shape.dims[axis] for shape in known) if is_whole and len(known) == len(shapes) else fresh()
    return Shape((*first.dims[:axis], total, *first.dims[axis + 1 :]))


def _at_least(shape: Shape, rank: int) -> Shape:
    """As `atleast_1d`, `atleast_2d` and `atleast_3d` pad it."""
    if shape.rest or len(shape.dims) >= rank:
        return shape
    dims: tuple[Size, ...] = (1,) * (min(rank, 2) - len(shape.dims)) + shape.dims
    return Shape(dims + (1,) * (rank - len(dims)))


def _side_by_side(op: Op, shapes: Sequence[Shape]) -> Shape:
    if not shapes or shapes[0].rest or op.others or not _is_listed(op):
        raise Undecided
    shapes = [_at_least(shape, 1) for shape in shapes]
    return _joined(op, shapes, 0 if shapes[0].rank == 1 else 1)


def _as_column(shape: Shape) -> Shape:
    return Shape((shape.count or 0, 1)) if shape.rank in (0, 1) else shape


@rule("cat", "concat", "concatenate", "stack", "hstack", "vstack", "row_stack", "dstack", "column_stack")
def _join(op: Op) -> Shape:
    shapes = _shapes(op)
    try:
        if op.name == "stack":
            return _stacked(op)
        if op.name in ("vstack", "row_stack"):
            return _joined(op, [_at_least(shape, 2) for shape in shapes], 0)
        if op.name == "dstack":
            return _joined(op, [_at_least(shape, 3) for shape in shapes], 2)
        if op.name == "column_stack":
            return _joined(op, [_as_column(shape) for shape in shapes], 1)
        if op.name == "hstack":
            return _side_by_side(op, shapes)
        return _joined(op, shapes, op.integer("dim", default=0))
    except Undecided:
        return Shape.unknown(has_dimensions=True)


@rule("meshgrid")
def _meshgrid(op: Op) -> Parts:
    if op.others or not _is_listed(op) or not op.operands:
        raise Undecided
    sizes, axes = [shape.count or fresh() for shape in _shapes(op)], list(range(len(op.operands)))
    if op.constant("indexing") == "xy":
        sizes[:2], axes[:2] = sizes[1::-1], axes[1::-1]
    shape = Shape.of(sizes)
    return Parts([_repeated(op, given.tensor, shape, axis) for given, axis in zip(op.operands, axes, strict=True)])


def _repeated(op: Op, line: Tensor, shape: Shape, axis: int) -> View | Shape:
    """Each grid is its line, expanded along the other dimensions."""
    layout = layouts.strided(shape, [int(other == axis) for other in range(len(shape.dims))], op.at)
    return View(shape, layout, object()) if line.facts.layout.is_contiguous else shape
