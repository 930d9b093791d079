"""A tensor's `shape` as a value, and reading a shape from arguments."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.containers import Ordered, Tuple
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.place import Place
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import (
    Builtin,
    Call,
    Items,
    Number,
    Plain,
    Slice,
    Unknown,
    Value,
    constant,
    integer,
    is_none,
)
from torchwise.library.facts.shape import MAX_RANK, Rest, Shape
from torchwise.library.tensor import Tensor


class Sizes(Tuple):
    """A `torch.Size` of known length."""

    types = ("builtins.tuple", "torch.Size")

    def __init__(self, shape: Shape) -> None:
        super().__init__(map(integer, shape.dims))
        self._shape = shape

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        count = self._shape.count
        return Builtin(lambda it, call: integer(count)) if name == "numel" and count is not None else Unknown()


class ShapeValue(Value):
    """A `torch.Size` of unknown length."""

    types = ("builtins.tuple", "torch.Size")

    def __init__(self, shape: Shape, owner: Tensor | None) -> None:
        self.shape = shape
        self._owner = owner

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        if not isinstance(index, Slice):
            size = self.shape.size(constant(index)) if isinstance(constant(index), int) else None
            return integer(fresh() if size is None else size)
        start, stop = constant(index.start), constant(index.stop)
        if index.constant() is None or not is_none(index.step) or max(abs(start or 0), abs(stop or 0)) > MAX_RANK:
            return ShapeValue(Shape.unknown(), None)
        if stop is not None and (start or 0) >= 0 and stop >= 0 or start is not None and start < 0 and (stop or 0) <= 0:
            return Sizes(Shape.of(self.shape.size(axis) or fresh() for axis in range(start or 0, stop or 0)))
        if start is None and stop is not None:
            shape = self.shape.with_last(-stop)
            return ShapeValue(Shape(shape.dims[:stop], shape.rest), None)
        return ShapeValue(Shape.unknown(), None)

    def unpack(self, it: Interpreter, count: int, at: Place) -> Sequence[Value]:
        owner = self._owner if self._owner and self._owner.shape == self.shape else None
        shape = (owner.assume_rank(it, count) if owner else self.shape.with_rank(count)) or Shape.of_rank(count)
        return [integer(size) for size in shape.dims]

    def iterate(self, it: Interpreter, at: Place) -> Items:
        return Items((Number(fresh(least=1)),), exact=False)

    def length(self, it: Interpreter) -> Size:
        return rank_of(it, self.shape)

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        return ShapeValue(Shape.unknown(has_dimensions=True), None) if operator == "add" else None


def rank_of(it: Interpreter, shape: Shape) -> Size:
    return len(shape.dims) + (it.remember((shape.rest, "rank"), lambda: fresh(least=0)) if shape.rest else 0)


def shape_value(shape: Shape, owner: Tensor | None = None) -> Value:
    return ShapeValue(shape, owner) if shape.rest else Sizes(shape)


def _dimension(value: Value) -> Size:
    size = size_of(value)
    return fresh() if size is None else size


def shape_from(it: Interpreter, given: Value | Call, skip: int = 0) -> Shape:
    """The shape that one argument spells, or all the positional arguments of a call after `skip`."""
    if isinstance(given, Call):
        if given.spread is not None:
            return Shape((), Rest(is_present=True))
        values = given.args[skip:]
        return shape_from(it, values[0]) if len(values) == 1 else Shape.of(map(_dimension, values))
    value = given.current(it)
    if isinstance(value, ShapeValue):
        is_dense = value.shape.has_dimensions
        return value.shape if is_dense else Shape.unknown(has_dimensions=True)
    if isinstance(value, Ordered):
        return (
            Shape.of(map(_dimension, value.items.values)) if value.items.exact else Shape.unknown(has_dimensions=True)
        )
    if isinstance(value, Plain):
        return Shape((_dimension(value),))
    return Shape.unknown(has_dimensions=isinstance(value, Symbolic | Unknown))
