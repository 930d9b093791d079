"""What a check of a tensor's shape teaches: past `assert x.dim() == 4`, `x` has four dimensions."""

from __future__ import annotations

import ast

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Number, constant
from torchwise.engine.sizes import Size
from torchwise.engine.values import Value
from torchwise.library.facts.shape import MAX_RANK
from torchwise.library.tensor import Tensor


def must_be_equal(operator: str, comparison: Place) -> bool:
    """Whether the program raises at once unless the two sides of this comparison are equal."""
    if operator not in ("eq", "ne") or len(getattr(comparison.node, "ops", ())) != 1:
        return False
    place, outcome = comparison, operator == "ne"  # what the test so far comes to if the sides differ
    while outer := place.parent:
        node = outer.node
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            outcome = not outcome
        elif not isinstance(node, ast.BoolOp) or isinstance(node.op, ast.Or) != outcome:
            if isinstance(node, ast.If):
                return outcome and isinstance(node.body[-1], ast.Raise)
            return isinstance(node, ast.Assert) and node.test is place.node and not outcome
        place = outer
    return False


class Rank(Number):
    """The number of dimensions of a tensor whose shape is known only in part."""

    def __init__(self, size: Size, tensor: Tensor) -> None:
        super().__init__(size)
        self._tensor, self._shape = tensor, tensor.shape

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        rank = constant(other)
        is_rank = type(rank) is int and 0 <= rank <= MAX_RANK
        if is_rank and self._tensor.shape == self._shape and must_be_equal(operator, at):
            self._tensor.assume_rank(it, rank)
        return None
