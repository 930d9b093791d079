"""All mutable state, kept so that a branch can be undone and its effects merged with another's."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

now = itertools.count().__next__
"""A clock that orders everything an analysis does."""

Guard = tuple[Hashable, bool]
"""A condition, and the outcome that was assumed for it."""

Path = dict[Hashable, bool]
"""The guards that hold where execution is. Never changed in place."""


def flipped(guard: Guard) -> Guard:
    return guard[0], not guard[1]


def outcome_on(path: Path, key: Hashable) -> bool | None:
    """The outcome of a condition, where the path assumes it or it follows from what the path assumes."""
    outcome = path.get(key)
    if outcome is not None:
        return outcome
    if isinstance(key, frozenset):  # a conjunction of guards
        parts = [(outcome_on(path, part), wanted) for part, wanted in key]
        if any(found == (not wanted) for found, wanted in parts):
            return False
        return True if all(found is not None for found, _ in parts) else None
    if type(key) is tuple and _is_test_for_constant(key):
        subject = key[:2]
        for other in itertools.compress(path, path.values()):
            if type(other) is tuple and other[:2] == subject and _is_test_for_constant(other):
                return False  # a value that equals one constant equals no other
    return None


def outcome_left(path: Path, key: Hashable) -> bool | None:
    """The same, or else the outcome that remains when a conjunction fails though all its other parts hold."""
    if (outcome := outcome_on(path, key)) is not None:
        return outcome
    for parts, holds in path.items():
        if not holds and isinstance(parts, frozenset):
            undecided = [(part, wanted) for part, wanted in parts if path.get(part) != wanted]
            if len(undecided) == 1 and undecided[0][0] == key:
                return not undecided[0][1]
    return None


def _is_test_for_constant(key: tuple[Hashable, ...]) -> bool:
    return len(key) == 3 and key[0] == "eq" and isinstance(key[2], tuple)


def contradict(a: Path, b: Path) -> bool:
    return any(b.get(key, outcome) != outcome for key, outcome in a.items())


def implies(path: Path, other: Path) -> bool:
    return all(path.get(key) == outcome for key, outcome in other.items())


class Mergeable:
    """Anything that a holder's field may contain."""

    merges_first = False
    """True for state that the joins of other things read."""

    def join(self, it: Interpreter, other: Any, guard: Guard) -> Mergeable | None:
        """What the field holds after two paths meet: this where `guard` holds, else `other`."""
        return None

    def alone(self) -> Mergeable | None:
        """What the field holds after meeting a path that never set it."""
        return self

    def widen(self, it: Interpreter, later: Any, final: bool) -> Mergeable | None:
        """What the field holds after a loop turn changed this to `later`; `final` after the last turn."""
        return later  # type: ignore[no-any-return]


class Learned(Mergeable):
    """Something known only on the paths that established it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def join(self, it: Interpreter, other: Learned, guard: Guard) -> Learned | None:
        return self if self.value == other.value else None

    def alone(self) -> None:
        return None


class Log(Mergeable):
    """Things that happened on any path so far."""

    def __init__(self, entries: tuple[Any, ...]) -> None:
        self.entries = entries

    def join(self, it: Interpreter, other: Log, guard: Guard) -> Log:
        known = set(map(id, self.entries))
        return Log((*self.entries, *(entry for entry in other.entries if id(entry) not in known)))


class Holder:
    """An object with state. Read `fields` freely; write only through the heap."""

    def __init__(self) -> None:
        self.fields: dict[Hashable, Any] = {}
        self.born = now()
        self.is_dead = False


Slot = tuple[Holder, Hashable]


class Mark(NamedTuple):
    length: int
    time: int


class Heap:
    MAX_LOG = 16

    def __init__(self) -> None:
        self._trail: list[tuple[Holder, Hashable, Mergeable | None]] = []
        self._floor = 0
        self._kept: list[tuple[int, int]] = []
        """The stretches of time whose objects belong to every path."""

    def existed(self, holder: Holder, mark: Mark) -> bool:
        """Whether every path since the mark has the holder."""
        born = holder.born
        if born < mark.time:
            return True
        for start, end in reversed(self._kept):
            if start < born:
                return born < end
        return False

    def write(self, holder: Holder, key: Hashable, value: Mergeable | None) -> None:
        """`None` removes the field."""
        fields = holder.fields
        if holder.born < self._floor:  # no other path has seen a younger holder
            self._trail.append((holder, key, fields.get(key)))
        if value is None:
            fields.pop(key, None)
        else:
            fields[key] = value

    def append(self, holder: Holder, key: Hashable, entry: object) -> None:
        self.write(holder, key, Log((*entries(holder, key)[-self.MAX_LOG :], entry)))

    def mark(self) -> Mark:
        return tuple.__new__(Mark, (len(self._trail), now()))

    def checkpoint(self) -> Mark:
        """A mark that `undo` can return to exactly."""
        self._floor = now()
        return self.mark()

    def changes(self, mark: Mark) -> dict[Slot, Mergeable | None]:
        """The present value of every field written since the mark."""
        self._floor = now()
        trail = self._trail[mark.length :]
        return {(holder, key): holder.fields.get(key) for holder, key, _ in trail if not holder.is_dead}

    def previous(self, mark: Mark) -> dict[Slot, Mergeable | None]:
        """The value at the mark of every field that existed then and was written since."""
        trail = reversed(self._trail[mark.length :])
        return {(holder, key): old for holder, key, old in trail if self.existed(holder, mark)}

    def undo(self, mark: Mark) -> None:
        undone = self._trail[mark.length :]
        del self._trail[mark.length :]
        for holder, key, old in reversed(undone):
            if old is None:
                holder.fields.pop(key, None)
            else:
                holder.fields[key] = old

    def keep(self, mark: Mark) -> None:
        """Make the writes since the mark true on every path."""
        del self._trail[mark.length :]
        self._floor = now()
        while self._kept and self._kept[-1][0] > mark.time:
            self._kept.pop()
        self._kept.append((mark.time, self._floor))


def entries(holder: Holder, key: Hashable) -> tuple[Any, ...]:
    log: Log | None = holder.fields.get(key)
    return log.entries if log else ()


def learned(holder: Holder, key: Hashable) -> Any:
    fact: Learned | None = holder.fields.get(key)
    return fact.value if fact else None
