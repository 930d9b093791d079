"""Determinants, inverses, factorisations, linear systems and Fourier transforms."""

from __future__ import annotations

from torchwise.engine.sizes import Size, floor_divide, fresh
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import Parts, View, axis_of, broadcast, ranked, rule, tensor


@rule("det", "logdet")
def _determinant(op: Op) -> Shape:
    dims = ranked(op)
    if len(dims) < 2:
        raise Undecided
    return Shape(dims[:-2])


@rule("inv", "inverse")
def _inverse(op: Op) -> View | Shape:
    return _by_columns(op, tensor(op).shape)


@rule("cholesky")
def _cholesky(op: Op) -> View | Shape:
    is_plain = op.api.startswith("torch.linalg") and op.flag("upper") is False
    return _by_columns(op, tensor(op).shape) if is_plain else tensor(op).shape


def _matrices(op: Op) -> tuple[tuple[Size, ...], Size, Size, Size]:
    """The batch, the rows, the columns, and the lesser of those two."""
    dims = ranked(op)
    if len(dims) < 2 or not op.api.startswith("torch.linalg"):
        raise Undecided
    rows, columns = dims[-2:]
    least = min(rows, columns) if isinstance(rows, int) and isinstance(columns, int) else fresh()
    return dims[:-2], rows, columns, rows if rows == columns else least


@rule("qr")
def _qr(op: Op) -> Parts:
    batch, rows, columns, least = _matrices(op)
    mode = op.constant("mode", default="reduced")
    if mode == "r":
        raise Undecided
    inner = rows if mode == "complete" else least
    return Parts([_by_columns(op, Shape((*batch, rows, inner))), Shape((*batch, inner, columns))])


@rule("svd")
def _svd(op: Op) -> Parts:
    """The order of the last factor in memory depends on the solver."""
    batch, rows, columns, least = _matrices(op)
    left, right = (rows, columns) if op.constant("full_matrices", default=True) else (least, least)
    return Parts(
        [_by_columns(op, Shape((*batch, rows, left))), Shape((*batch, least)), Shape((*batch, right, columns))]
    )


@rule("eigh")
def _eigh(op: Op) -> Parts:
    batch, rows, _, _ = _matrices(op)
    return Parts([Shape((*batch, rows)), _by_columns(op, tensor(op).shape)])


def _by_columns(op: Op, shape: Shape) -> View | Shape:
    """LAPACK and its kin store each matrix column by column."""
    sizes = layouts.sampled(shape)
    if sizes is None or len(sizes) < 2 or op.given("out") is not None:
        return shape
    *batch, rows, columns = range(len(sizes))
    return View(shape, layouts.strided(shape, layouts.dense(sizes, (*batch, columns, rows)), op.at), object())


@rule("cross")
def _cross(op: Op) -> Shape | None:
    return broadcast(Shape(ranked(op)), Shape(ranked(op, "other")))


@rule("solve", "solve_triangular")
def _solution(op: Op) -> Shape | None:
    """A right side with fewer dimensions than the matrix may be a batch of vectors."""
    matrix, right = ranked(op), ranked(op, "B")
    if len(matrix) < 2 or (len(right) < len(matrix) and len(matrix) > 2):
        raise Undecided
    batch = broadcast(Shape(matrix[:-2]), Shape(right[:-2]))
    return batch and Shape((*batch.dims, *right[-2:]))


@rule("fft", "ifft", "rfft", "irfft")
def _along_one(op: Op) -> Shape:
    shape, axis = axis_of(op, tensor(op).shape, op.integer("dim", default=-1))
    size = shape.dims[axis]
    length = op.size("n") if op.given("n") is not None or op.call.partial else None
    if op.name == "irfft":
        size = 2 * (size - 1) if length is None else length
    else:
        size = size if length is None else length
        size = floor_divide(size, 2) + 1 if op.name == "rfft" else size
    return shape.replacing([*shape.dims[:axis], size, *shape.dims[axis + 1 :]])


@rule(*(f"{kind}{axes}" for kind in ("fft", "ifft", "rfft", "irfft") for axes in "2n"))
def _along_several(op: Op) -> Shape:
    dims = ranked(op)
    if op.name in ("fft2", "ifft2", "fftn", "ifftn") and op.given("s") is None and not op.call.partial:
        return Shape(dims)
    kept = dims[:-2] if op.name.endswith("2") and op.given("dim") is None and not op.call.partial else ()
    return Shape((*kept, *(fresh() for _ in dims[len(kept) :])))
