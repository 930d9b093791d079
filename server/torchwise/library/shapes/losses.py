"""Losses."""

from __future__ import annotations

from torchwise.engine.sizes import differ
from torchwise.library.events import Broadcast
from torchwise.library.facts import dtypes
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import broadcast, fail, rule, tensor

REGRESSION = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})


def _is_reduced(op: Op) -> bool:
    return op.constant("reduction", default="mean") != "none"


def _shapes(op: Op) -> tuple[Shape, Shape]:
    found = [op.tensor(name) for name in ("input", "target")]
    output, target = (known.shape if known else Shape.unknown() for known in found)
    return output, target


def _unequal(a: Shape, b: Shape) -> bool:
    return a.rank is not None and b.rank is not None and (a.rank != b.rank or any(map(differ, a.dims, b.dims)))


@rule(*REGRESSION)
def _regression(op: Op) -> Shape:
    output, target = _shapes(op)
    shape = broadcast(output, target)
    if shape is None:
        fail(op, f"{{input}} has shape {output} and {{target}} has shape {target}, which do not broadcast")
    if _unequal(output, target) and output.count != shape.count and len(op.operands) > 1:
        op.it.emit(Broadcast(op, op.operands[0], op.operands[1]))
    return SCALAR if _is_reduced(op) else shape


@rule("binary_cross_entropy", "binary_cross_entropy_with_logits")
def _binary(op: Op) -> Shape:
    output, target = _shapes(op)
    if _unequal(output, target):
        fail(op, f"{{input}} has shape {output} and {{target}} has shape {target}, but this loss needs them equal")
    return SCALAR if _is_reduced(op) else output


@rule("cross_entropy", "nll_loss")
def _classification(op: Op) -> Shape:
    output, target = _shapes(op)
    if output.rank is None or output.rank < 2:
        if _is_reduced(op):
            return SCALAR
        raise Undecided
    labels, known = Shape((output.dims[0], *output.dims[2:])), op.tensor("target")
    may_be_soft = op.name == "cross_entropy" and not _unequal(output, target)
    if _unequal(labels, target) and (not may_be_soft or (known and dtypes.is_integral(known.facts.dtype))):
        fail(
            op,
            f"{{input}} has shape {output}, with classes in dimension 1, so {{target}} must have shape {labels}, not {target}",
        )
    return SCALAR if _is_reduced(op) else labels


@rule("cosine_similarity")
def _cosine(op: Op) -> Shape:
    shape, axis = broadcast(tensor(op, "x1").shape, tensor(op, "x2").shape), op.integer("dim", default=1)
    if shape is None or not shape.rank or not -shape.rank <= axis < shape.rank:
        return Shape.unknown(has_dimensions=axis > 0)
    return Shape.of(size for position, size in enumerate(shape.dims) if position != axis % len(shape.dims))
