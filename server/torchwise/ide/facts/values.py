"""Looks at the engine's values without changing them, which their own methods may do."""

from __future__ import annotations

from torchwise.engine.heap import learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.symbolic import PROVEN, Symbolic
from torchwise.engine.values import Choice, Value
from torchwise.library.facts.memory import Memory
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor


def settled(it: Interpreter, value: Value) -> Value:
    """As `Value.current`, which would also resolve an import."""
    while isinstance(value, Choice) and value.guard[0] in it.path:
        value = value.then if it.path[value.guard[0]] == value.guard[1] else value.otherwise
    proven: Value | None = learned(value, PROVEN) if isinstance(value, Symbolic) else None
    return proven or value


def options(it: Interpreter, value: Value) -> list[Value]:
    value = settled(it, value)
    return [*options(it, value.then), *options(it, value.otherwise)] if isinstance(value, Choice) else [value]


def stand_in(it: Interpreter, value: Symbolic) -> Tensor | None:
    """The tensor that stands for it, if the run has needed one."""
    tensor: Tensor | None = it.memo.get((value, "tensor"))
    return tensor


def as_data(it: Interpreter, value: Value | None) -> Tensor | Array | None:
    value = value and settled(it, value)
    if isinstance(value, Symbolic):
        return stand_in(it, value)
    return value if isinstance(value, Tensor | Array) else None


def memory_of(value: Tensor | Array) -> Memory:
    return value.facts.memory if isinstance(value, Tensor) else value.memory


def is_same(a: Value, b: Value) -> bool:
    return a.original is b.original if isinstance(a, Tensor) and isinstance(b, Tensor) else a is b
