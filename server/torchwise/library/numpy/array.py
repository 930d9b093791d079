"""A NumPy array: its dtype, shape, memory and whether it runs backwards."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torchwise.engine.assignment import assign
from torchwise.engine.calls import Builtin
from torchwise.engine.heap import Guard
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, Const, Number, Plain, Slice, constant, integer
from torchwise.engine.sequences import Ordered, Tuple
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Items, Unknown, Value, is_none
from torchwise.library import autograd
from torchwise.library.events import ToNumpy
from torchwise.library.facts import dtypes
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.graph import Cut
from torchwise.library.facts.layout import Layout
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import is_callers, stand_in
from torchwise.library.ops.sizes import rank_of, shape_value
from torchwise.library.shapes.base import broadcast
from torchwise.library.shapes.indexing import indexed
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name

_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})


class Order(NamedTuple):
    """How a transposed array without gaps lies in memory."""

    axes: tuple[int, ...]
    """From the outermost to the innermost."""
    at: Place


@dataclass(eq=False)
class Array(Value):
    dtype: str | None
    shape: Shape
    memory: Memory
    dtype_at: Place | None = None
    is_contiguous: bool = False
    reversed_at: Place | None = None
    """What gave it a negative stride."""
    cut: Cut | None = None
    order: Order | None = None
    holds: str = ""
    """`objects` or `strings`, if it has no numbers. A part of it may have some, so no view inherits this."""

    def __post_init__(self) -> None:
        self.types = ("numpy.ndarray",) if self.shape.has_dimensions else None

    def view(self, shape: Shape, step: object = None) -> Array:
        memory = self.memory.narrowed(step or object())
        return replace(self, shape=shape, memory=memory, is_contiguous=False, order=None, holds="")

    def transposed(self, shape: Shape, axes: Sequence[int], at: Place) -> Array:
        """`shape` is its own, with the rank that `axes` shows."""
        order = Order(tuple(sorted(range(len(axes)), key=lambda new: axes[new] % len(axes))), at)
        result = self.view(Shape.of(shape.dims[axis] for axis in axes))
        return replace(result, order=order) if self.is_contiguous else result

    @property
    def layout(self) -> Layout:
        sizes = layouts.sampled(self.shape)
        if self.order is None or sizes is None or len(sizes) != len(self.order.axes):
            return layouts.CONTIGUOUS if self.is_contiguous else layouts.UNKNOWN
        return layouts.strided(self.shape, layouts.dense(sizes, self.order.axes), self.order.at)

    def copy(self, shape: Shape | None = None) -> Array:
        return Array(self.dtype, shape or self.shape, Memory.new(), self.dtype_at, cut=self.cut)

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name == "shape":
            return shape_value(self.shape)
        if name == "resize":
            return Builtin(lambda it, call: _reinterpret(it, at))
        if name == "ndim":
            return integer(rank_of(it, self.shape))
        if name == "T":
            axes = range(len(self.shape.dims))[::-1]
            return self.view(Shape.unknown(True)) if self.shape.rest else self.transposed(self.shape, axes, at)
        return it.registry.method(self, f"numpy.ndarray.{name}") or (
            Plain() if name in ("size", "dtype") else Builtin(lambda it, call: Unknown())
        )

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        if name in ("shape", "dtype", "strides"):
            _reinterpret(it, at)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        parts = parts_of(index)
        _convert_indices(it, parts, at)
        found = indexed(None, self.shape, layouts.UNKNOWN, parts)
        if not found.is_view or found.shape.rank == 0:
            return self.copy(found.shape)
        result = self.view(found.shape, found.step)
        if _reverses(parts):
            is_undone = self.reversed_at is not None or 1 in found.shape.dims
            return replace(result, reversed_at=None if is_undone else at)
        return (
            result
            if all(isinstance(part, Slice) or is_none(part) for part in parts)
            else replace(result, reversed_at=None)
        )

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        _convert_indices(it, parts_of(index), at)
        if isinstance(value, Tensor) and _has_many(value) and self.dtype is not None and self.dtype != "object":
            it.emit(ToNumpy(value, at, at.assigned, "a store into an array"))
        autograd.write(
            it, self, self.memory, "item", at.statement, at.to(getattr(at.node, "value", at.node)), value=value
        )

    def write_back(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        autograd.write(it, self, self.memory, "augmented", at.statement, at.to(getattr(at.node, "value", at.node)))

    def update(self, it: Interpreter, operator: str, other: Value, at: Place) -> Value | None:
        if not self.shape.has_dimensions or not isinstance(at.node, ast.AugAssign):
            return None
        if isinstance(other, Tensor) and (other.facts.dtype is not None or not it.is_assuming):
            return None  # NumPy leaves it to torch
        autograd.write(it, self, self.memory, "augmented", at, at.to(at.node.target))
        return self

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        if isinstance(other, Ordered) and other.items.exact and _are_floats(other.items.values):
            other = Array("float64", Shape((len(other.items.values),)), Memory.new(), at)
        if not isinstance(other, Array | Plain):
            return None if isinstance(other, Tensor) else Unknown()
        shape = broadcast(self.shape, other.shape) if isinstance(other, Array) else self.shape
        dtype = "bool" if operator in _COMPARISONS else _result_type(operator, self, other)
        shape = Shape.unknown() if shape is None or operator == "matmul" else shape
        origin = next((side.dtype_at for side in (self, other) if isinstance(side, Array) and side.dtype == dtype), at)
        result = Array(dtype, shape, Memory.new(), origin, cut=self.cut)
        is_scaled = isinstance(other, Plain) and operator != "matmul"  # which keeps the order in memory
        return replace(result, is_contiguous=self.is_contiguous, order=self.order) if is_scaled else result

    def unary(self, it: Interpreter, operator: str, at: Place) -> Value:
        return self.copy()

    def iterate(self, it: Interpreter, at: Place) -> Items:
        rows = (self.item(it, Const(0), at), self.item(it, Number(fresh(least=1)), at))
        return Items(rows, exact=False, uniform=True, count=self.length(it))

    def length(self, it: Interpreter) -> Size | None:
        return self.shape.size(0)

    def vague(self, it: Interpreter) -> Value:
        return self.copy(Shape.unknown() if self.shape.rest else Shape.of_rank(len(self.shape.dims)))

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        if not isinstance(other, Array):
            return None
        dtype = self.dtype if self.dtype == other.dtype else None
        reversed_at = self.reversed_at or other.reversed_at
        return Array(
            dtype,
            self.shape.join(other.shape),
            self.memory.join(other.memory, guard),
            self.dtype_at if dtype or self.dtype_at == other.dtype_at else None,
            reversed_at=reversed_at,
        )

    def widen(self, it: Interpreter, later: Value, final: bool) -> Value:
        if final and isinstance(later, Array) and later.shape != self.shape:
            return replace(later, shape=self.shape.join(later.shape))
        return later


def _has_many(tensor: Tensor) -> bool:
    """NumPy reads a tensor of one element as a number."""
    return tensor.shape.has_dimensions and tensor.shape.count != 1


def _convert_indices(it: Interpreter, parts: Sequence[Value], at: Place) -> None:
    written = at.node.slice if isinstance(at.node, ast.Subscript) else None
    nodes = written.elts if isinstance(written, ast.Tuple) else [written]
    for part, node in zip(parts, nodes, strict=False):
        if isinstance(part, Tensor) and node is not None and len(nodes) == len(parts) and _has_many(part):
            it.emit(ToNumpy(part, at, at.to(node), "an array's index"))


def _reinterpret(it: Interpreter, attribute: Place) -> Value:
    """An array's facts never change, so the name of one that is reshaped in place gets an unknown value."""
    array = getattr(attribute.node, "value", None)
    if array is not None and dotted_name(array):
        it.quietly(lambda: assign(it, array, Unknown()))
    return NONE


def _are_floats(values: Sequence[Value]) -> bool:
    """NumPy makes doubles of a list of them, such as the means that an image is normalised with."""
    return bool(values) and all(isinstance(value, Plain) and value.kind == "float" for value in values)


def _result_type(operator: str, array: Array, other: Array | Plain) -> str | None:
    """Only the cases on which NumPy 1 and 2 agree."""
    mine = array.dtype
    theirs = other.dtype if isinstance(other, Array) else dtypes.SCALARS.get(other.kind or "")
    if mine is None or theirs is None:
        return "float64" if mine == "float64" and array.shape.has_dimensions and isinstance(other, Plain) else None
    if dtypes.is_integral(mine) and dtypes.is_integral(theirs):
        keeps = mine == theirs != "bool" or (isinstance(other, Plain) and mine == "int64")
        return "float64" if operator == "truediv" else mine if keeps else None
    if isinstance(other, Plain):
        if dtypes.is_float(mine) and array.shape.has_dimensions:
            return mine
        return None if mine in ("float16", "float32") else "float64"
    if mine == theirs:
        return mine
    both_have_dimensions = array.shape.has_dimensions and other.shape.has_dimensions
    return "float64" if both_have_dimensions and {mine, theirs} & {"float64", "int64", "int32"} else None


def parts_of(index: Value) -> Sequence[Value]:
    return index.items.values if type(index) is Tuple and index.items.exact else [index]


def _reverses(parts: Iterable[Value]) -> bool:
    return any(
        isinstance(part, Slice) and isinstance(constant(part.step), int) and constant(part.step) < 0 for part in parts
    )


def reversed_view(index: Value, at: Place) -> Array | None:
    """Only an array can be indexed with several parts of which one steps backwards."""
    if isinstance(index, Tuple) and _reverses(parts_of(index)):
        return Array(None, Shape.unknown(has_dimensions=True), Memory.new(), reversed_at=at)
    return None


def as_array(it: Interpreter, value: Value, at: Place) -> Array:
    """A value that has to be an array."""
    value = value.current(it)
    if isinstance(value, Array):
        return value
    is_given = isinstance(value, Symbolic) and is_callers(value)
    return Array(
        None,
        Shape.unknown(),
        stand_in(it, value).facts.memory if is_given and isinstance(value, Symbolic) else Memory.new(),
    )
