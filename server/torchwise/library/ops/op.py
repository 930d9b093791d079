"""One use of a function, method or layer, with its arguments bound to their names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from torchwise.engine.calls import Call
from torchwise.engine.conditions import condition_of
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, constant
from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.values import Value, is_none
from torchwise.library.table import Row
from torchwise.library.tensor import Tensor


class Operand(NamedTuple):
    name: str
    tensor: Tensor
    source: Place | None = None
    """The expression that gave it, if it is written in the call."""


@dataclass(eq=False)
class Op:
    it: Interpreter
    name: str
    """The functional name without its module or trailing underscore: `add`, `conv2d`."""
    api: str
    call: Call
    args: dict[str, Value]
    row: Row | None = None
    layer: Instance | None = None
    operands: list[Operand] = field(default_factory=list)
    others: list[tuple[str, Value]] = field(default_factory=list)
    """What was passed where a tensor may be, but is not known to be one."""
    is_in_place: bool = False
    has_failed: bool = False

    @staticmethod
    def on(it: Interpreter, name: str, call: Call, tensor: Tensor) -> Op:
        """An op that the table does not describe, for reporting a problem with its one operand."""
        operand = Operand("input", tensor, call.source(tensor))
        return Op(it, name, f"torch.Tensor.{name}", call, {}, operands=[operand])

    @property
    def at(self) -> Place:
        return self.call.at

    def operand(self, *names: str) -> Operand | None:
        for operand in self.operands:
            if operand.name in names:
                return operand
        return None

    def tensor(self, *names: str) -> Tensor | None:
        operand = self.operand(*names)
        return operand.tensor if operand else None

    @property
    def input(self) -> Tensor | None:
        """The first argument, if it is a tensor."""
        first = self.row.params[0] if self.row and self.row.params else "input"
        return self.tensor(first)

    @property
    def has_empty_operand(self) -> bool:
        """Many kernels skip their checks and their graph for a tensor without elements."""
        return any(0 in operand.tensor.shape.dims for operand in self.operands)

    @property
    def is_training(self) -> bool | None:
        mode = self.layer.fields.get("training") if self.layer else None
        return None if mode is None else condition_of(self.it, mode).truth

    def given(self, *names: str) -> Value | None:
        for name in names:
            if name in self.args:
                return None if is_none(self.args[name]) else self.args[name]
        return None

    def constant(self, *names: str, default: object = None) -> object:
        """Raises `Undecided` unless the argument is a constant, or is certainly left out."""
        value = self.given(*names)
        if value is None and (not self.call.partial or any(name in self.args for name in names)):
            return default
        if isinstance(value, Const):
            return value.value
        raise Undecided

    def constant_or_none(self, *names: str) -> object:
        return constant(self.given(*names))

    def integer(self, *names: str, default: int | None = None) -> int:
        value = self.constant(*names, default=default)
        if not isinstance(value, int):
            raise Undecided
        return value

    def flag(self, name: str, default: bool = False) -> bool | None:
        if name in self.args:
            return condition_of(self.it, self.args[name]).truth
        return None if self.call.partial else default

    def size(self, *names: str, default: int | None = None) -> Size:
        value = self.given(*names)
        if value is None:
            return fresh() if default is None or self.call.partial else default
        known = size_of(value)
        return fresh() if known is None else known

    def sizes(self, *names: str, count: int, default: int | None = None) -> list[Size]:
        """An argument that is one number for all dimensions, or one for each."""
        value = self.given(*names)
        if isinstance(value, Ordered):
            items = value.items.values if value.items.exact else ()
            found = [size_of(item) for item in (items * count if len(items) == 1 else items)]
        elif value is None or value.types:
            found = [self.size(*names, default=default)] * count
        else:  # it may be a number or a tuple
            found = []
        return [fresh() if size is None else size for size in (found if len(found) == count else [None] * count)]

    def integers(self, *names: str) -> list[int]:
        """Raises `Undecided` unless the argument is a constant integer, or a sequence of them."""
        value = self.given(*names)
        items = value.items.values if isinstance(value, Ordered) and value.items.exact else (value,)
        numbers = [constant(item) for item in items]
        if not all(isinstance(number, int) for number in numbers):
            raise Undecided
        return numbers


class Undecided(Exception):
    """A shape rule lacks a fact that it needs."""
