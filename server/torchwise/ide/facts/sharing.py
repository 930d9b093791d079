"""Which of the user's variables share memory with a value."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from torchwise.engine.heap import Holder, entries
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.symbolic import Symbolic
from torchwise.ide.facts.seen import code
from torchwise.ide.facts.values import as_data, is_same, memory_of
from torchwise.ide.markup import listed
from torchwise.library.facts.memory import Memory
from torchwise.library.numpy.array import Array
from torchwise.library.shapes.views import REORDERED
from torchwise.library.tensor import Tensor

MAX_LISTED = 4
_SAME, _SHARES, _STORAGE, _MAYBE = (
    "is the same object as",
    "shares memory with",
    "views the same storage as",
    "may share memory with",
)


class _Variable(NamedTuple):
    holder: Holder
    field: str


class Sharing:
    """The variables and attributes that one call of a function has named, by the storage that they held."""

    def __init__(self, outer: Sharing | None = None) -> None:
        self._outer = outer
        """That of the top level, whose variables a function sees."""
        self._named: dict[Hashable, dict[str, _Variable]] = {}

    def note(self, name: str, holder: Holder, field: str, value: Tensor | Array | Symbolic) -> None:
        for key in [value] if isinstance(value, Symbolic) else (storage for storage, _ in memory_of(value).storages):
            self._named.setdefault(key, {})[name] = _Variable(holder, field)

    def describe(self, it: Interpreter, name: str, value: Tensor | Array) -> str:
        found: dict[str, list[str]] = {}
        for other_name, other in self._candidates(it, value).items():
            if other_name != name and (relation := _relation(value, other)):
                found.setdefault(relation, []).append(code(other_name))
        parts = []
        for relation in (_SAME, _SHARES, _STORAGE, _MAYBE) if found else ():
            names = sorted(found.get(relation, ()))
            if len(names) > MAX_LISTED:
                names[MAX_LISTED - 1 :] = [f"{len(names) - MAX_LISTED + 1} more"]
            parts += [f"{relation} {listed(names)}"] if names else []
        return "; ".join(parts)

    def _candidates(self, it: Interpreter, value: Tensor | Array) -> dict[str, Tensor | Array]:
        found = {}
        for related in (value, *_aliases(value)):
            for storage, _ in memory_of(related).storages:
                for key in (storage, storage.owner):
                    for name, (holder, field) in self._named.get(key, {}).items():
                        if other := as_data(it, holder.fields.get(field)):
                            found[name] = other
        if self._outer is not None:
            outer = self._outer._candidates(it, value)
            scope = it.frame.scope.fields
            found.update({name: other for name, other in outer.items() if name.partition(".")[0] not in scope})
        return found


def _aliases(value: Tensor | Array) -> tuple[Tensor, ...]:
    return entries(value.original, "aliases") if isinstance(value, Tensor) else ()


def _extent(memory: Memory) -> tuple[Hashable, ...]:
    """The steps that chose its elements. A transpose at the end chooses them all."""
    region = memory.region
    while region and region[-1] == REORDERED:
        region = region[:-1]
    return region


def _relation(value: Tensor | Array, other: Tensor | Array) -> str | None:
    if is_same(value, other):
        return _SAME
    mine, theirs = memory_of(value), memory_of(other)
    if isinstance(value, Tensor) and isinstance(other, Tensor):
        a, b = value.facts, other.facts
        if (value.is_parameter or other.is_parameter) and (a.device, a.dtype) != (b.device, b.dtype):
            return None  # moving a module gives its parameters new memory
    if mine.storages == theirs.storages:
        is_within = all(step == other for step, other in zip(_extent(mine), _extent(theirs), strict=False))
        return _SHARES if is_within else _STORAGE
    storages = {storage for related in (value, *_aliases(value)) for storage, _ in memory_of(related).storages}
    return _MAYBE if any(storage in storages for storage, _ in theirs.storages) else None
