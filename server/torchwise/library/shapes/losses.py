"""Losses."""

from __future__ import annotations

from torchwise.library.events import Broadcast
from torchwise.library.facts import dtypes
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.ops.op import Op
from torchwise.library.shapes.base import broadcast, check_fits, check_values, described, fail, rule, shape_of, unequal

REGRESSION = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})
_IGNORED_CLASS = -100


def _reduced(op: Op, unreduced: Shape | None) -> Shape | None:
    if op.given("reduce") is not None or op.given("size_average") is not None:  # these override `reduction`
        return SCALAR if op.constant("reduce", default=True) else unreduced
    return unreduced if op.constant("reduction", default="mean") == "none" else SCALAR


@rule(*REGRESSION)
def _regression(op: Op) -> Shape | None:
    output, target = shape_of(op, "input"), shape_of(op, "target")
    shape = broadcast(output, target)
    if shape is None:
        fail(op, f"{described(op, 'input', 'target')}, which do not broadcast")
    if unequal(output, target) and output.count != shape.count:
        op.it.emit(Broadcast(op, op.operands[0], op.operands[1]))
    return _reduced(op, shape)


@rule("binary_cross_entropy", "binary_cross_entropy_with_logits")
def _binary(op: Op) -> Shape | None:
    output = shape_of(op, "input")
    if unequal(output, shape_of(op, "target")):
        fail(op, f"{described(op, 'input', 'target')}, but this loss needs them equal")
    for name in ("weight", "pos_weight"):
        if (weights := op.operand(name)) is not None:
            check_fits(op, weights, output)
    return _reduced(op, output)


@rule("cross_entropy", "nll_loss")
def _classification(op: Op) -> Shape | None:
    output, target = shape_of(op, "input"), op.tensor("target")
    if output.rank == 0:
        fail(op, "{input} has no dimensions, but this loss needs a score for each class")
    has_labels = target is not None and dtypes.is_integral(target.facts.dtype)
    if op.name == "cross_entropy" and has_labels and output.rank == 1 and shape_of(op, "target") == output:
        fail(op, f"{described(op)}, one score for each label, but this loss needs a dimension of class scores")
    if output.rank is None or output.rank == 1:
        return _reduced(op, None)
    classes, labels = output.dims[1], Shape((output.dims[0], *output.dims[2:]))
    if target is None:
        return _reduced(op, labels)
    holds_labels = op.name == "nll_loss" or has_labels or unequal(output, target.shape)
    if holds_labels and unequal(labels, target.shape):
        needs = f"{{target}} must have shape {labels}, not {target.shape}"
        fail(op, f"{described(op)}, with classes in dimension 1, so {needs}")
    weights = shape_of(op, "weight")
    if weights.rank == 1 and unequal(weights, Shape((classes,))):
        fail(op, f"{{input}} has scores for {classes} classes, but {described(op, 'weight')}")
    ignored = op.size("ignore_index", default=_IGNORED_CLASS)
    if isinstance(ignored, int):
        check_values(op, "target", classes, f"{{input}} has scores for {classes} classes", ignored)
    return _reduced(op, labels)
