"""The protocol that every value follows, and the values that it is defined by: unknowns, choices and items."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from torchwise.engine.heap import Guard, Mergeable, flipped, outcome_on
from torchwise.engine.place import Place
from torchwise.engine.sizes import Size

if TYPE_CHECKING:
    from torchwise.engine.calls import Call
    from torchwise.engine.interpreter import Interpreter

MAX_CHOICES = 4
MAX_ITEMS = 64


class Value(Mergeable):
    """Each method gives the answer for a value about which nothing is known."""

    api: str | None = None
    """The library name that this value stands for."""
    types: tuple[str, ...] | None = None
    """The dotted names of its class and that class's bases, where all are known."""
    test: Guard | None = None
    """The condition that this value is the outcome of."""
    is_mutable = False
    """Whether code can change it in ways that matter through any of its names: an object, a list or a dict."""
    is_scalar = False
    is_none = False
    leaves = 1

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return Unknown()

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        it.forget(value)

    def has_attribute(self, it: Interpreter, name: str) -> bool | None:
        return None

    def call(self, it: Interpreter, call: Call) -> Value:
        return it.unknown_call(call)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        return Unknown()

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        it.forget(value)

    def write_back(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        """The store that ends `self[index] += ...`."""
        self.set_item(it, index, value, at)

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        """A binary operator or comparison, named as in `operator`. `None` lets the other operand try."""
        return None

    def update(self, it: Interpreter, operator: str, other: Value, at: Place) -> Value | None:
        """An augmented assignment. `None` falls back to `operate`."""
        return None

    def unary(self, it: Interpreter, operator: str, at: Place) -> Value:
        return Unknown()

    def contains(self, it: Interpreter, item: Value) -> bool | None:
        return None

    def iterate(self, it: Interpreter, at: Place) -> Items:
        return Items((Unknown(), Unknown()), exact=False, uniform=True)

    def unpack(self, it: Interpreter, count: int, at: Place) -> Sequence[Value]:
        items = self.iterate(it, at)
        if items.exact:
            return items.values if len(items.values) == count else [Unknown() for _ in range(count)]
        return [items.any(it).vague(it) if items.uniform else Unknown() for _ in range(count)]

    def inside(self) -> Sequence[Value] | None:
        """What it holds, if it is a tuple, a list, a dict or a choice."""
        return None

    def length(self, it: Interpreter) -> Size | None:
        return None

    def enter(self, it: Interpreter, at: Place) -> Value:
        """Start a `with` block. Whatever this adds to `it.contexts` is removed when the block ends."""
        it.contexts["opaque"] = True
        return Unknown()

    def leave(self, it: Interpreter, at: Place) -> None:
        """End a `with` block."""

    def truth(self, it: Interpreter) -> bool | None:
        return None

    def tested(self, it: Interpreter, at: Place) -> None:
        """It is used as a condition."""

    def current(self, it: Interpreter) -> Value:
        """This value, narrowed by what the present path has established."""
        return self

    def forget(self, it: Interpreter) -> Iterable[Value]:
        """Drop what unknown code could change, and return the values that it could reach from here."""
        return ()

    def vague(self, it: Interpreter) -> Value:
        """A value for "some item like this one", picked from a container by an unknown key."""
        return self

    def resized(self, it: Interpreter) -> Value:
        """This value, had code that we did not follow given it other sizes."""
        return self.vague(it) if self.is_scalar and self.types == ("builtins.int",) else self

    def postponed(self, it: Interpreter) -> Value:
        """This value, had it been computed at some later time."""
        return self

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        """One value that covers both, if this kind has one."""
        return None

    def join(self, it: Interpreter, other: Value, guard: Guard) -> Value:
        if other is self:
            return self
        if isinstance(self, Choice) and self.guard[0] is guard[0]:
            return self.side(guard[1]).join(it, other, guard)
        if isinstance(other, Choice) and other.guard[0] is guard[0]:
            return self.join(it, other.side(not guard[1]), guard)
        merged = self.merge(it, other, guard) or other.merge(it, self, flipped(guard))
        if isinstance(merged, Unknown) and (self.is_mutable or other.is_mutable):
            # What is done through the unknown name may be done to the known object.
            it.forget(*(side for side in (self, other) if side.is_mutable))
        if merged is not None:
            return merged
        if self.leaves + other.leaves > MAX_CHOICES:
            it.forget(self, other)
            return Unknown()
        return Choice(guard, self, other)


class Unknown(Value):
    """Could be anything, and so never produces a finding. Its identity ties repeated tests of it together."""

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        getter = it.registry.getters.get(f"<unknown>.{name}")
        return getter(it, at) if getter else Unknown()

    def call(self, it: Interpreter, call: Call) -> Value:
        return it.registry.assumptions.foreign_call(it, call)

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        return None if other is ABSENT else Unknown()


class Absent(Value):
    """In a choice: the item that only the other path added."""


ABSENT = Absent()


def optional(value: Value) -> Value:
    """An item that a filter may have left out."""
    return Choice((Filtered(), True), value, ABSENT)


class Filtered:
    """The condition of such an item."""


class Guess:
    """The condition of a choice between a container's items, where we lost track of which one is meant."""


class Choice(Value):
    """One of two values, according to a condition. Operations run on both."""

    def __init__(self, guard: Guard, then: Value, otherwise: Value) -> None:
        self.guard = guard
        self.then = then
        self.otherwise = otherwise
        self.leaves = then.leaves + otherwise.leaves
        self.is_mutable = then.is_mutable or otherwise.is_mutable

    def current(self, it: Interpreter) -> Value:
        outcome = outcome_on(it.path, self.guard[0])
        if outcome is None:
            return self
        return self.side(outcome).current(it)

    def side(self, outcome: bool) -> Value:
        """The one that it is where its condition comes out so."""
        return self.then if outcome == self.guard[1] else self.otherwise

    def options(self) -> list[Value]:
        sides = (self.then, self.otherwise)
        return [leaf for side in sides for leaf in (side.options() if isinstance(side, Choice) else [side])]

    def inside(self) -> Sequence[Value]:
        return self.options()

    def each(self, it: Interpreter, action: Callable[[Value], Value | None]) -> Value:
        """Act on each side but `None`, which a working program does not use as an object."""
        sides = [side for side in (self.then, self.otherwise) if not side.is_none and side is not ABSENT]
        if len(sides) < 2:
            return (action(sides[0].current(it)) if sides else None) or Unknown()
        return it.split(self, lambda side: action(side) or Unknown())

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return self.each(it, lambda side: side.attribute(it, name, at))

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        self.each(it, lambda side: side.set_attribute(it, name, value, at))

    def call(self, it: Interpreter, call: Call) -> Value:
        return self.each(it, lambda side: side.call(it, call))

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        return self.each(it, lambda side: side.item(it, index, at))

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        self.each(it, lambda side: side.set_item(it, index, value, at))

    def unary(self, it: Interpreter, operator: str, at: Place) -> Value:
        return self.each(it, lambda side: side.unary(it, operator, at))

    def iterate(self, it: Interpreter, at: Place) -> Items:
        found = [side.iterate(it, at) for side in (self.then, self.otherwise) if not side.is_none]
        return found[0] if len(found) == 1 else found[0].join(it, found[1], self.guard)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        return self.then, self.otherwise

    def vague(self, it: Interpreter) -> Value:
        return self.then.vague(it).join(it, self.otherwise.vague(it), (Guess(), True))

    def widen(self, it: Interpreter, later: Value, final: bool) -> Value:
        return Unknown() if all(option.is_scalar for option in self.options()) else later


@dataclass(eq=False)
class Items(Mergeable):
    """What iteration yields; never changed. Unless `exact`, these are samples in order, each of any multiplicity."""

    values: tuple[Value, ...]
    exact: bool = True
    uniform: bool = False
    """Every item is like the samples, as a loader's batches are."""
    count: Size | None = None
    has_odd_end: bool = False
    """Though they are uniform, the last sample is like the very last item alone."""

    @staticmethod
    def of(values: Iterable[Value], exact: bool = True) -> Items:
        found = tuple(values)
        if len(found) > MAX_ITEMS:
            return Items((*found[: MAX_ITEMS // 2], *found[-2:]), exact=False, count=len(found) if exact else None)
        return Items(found, exact)

    @property
    def size(self) -> Size | None:
        return len(self.values) if self.exact else self.count

    def present(self) -> list[Value]:
        """The values, taking each optional one as there."""
        return [_present(value) if type(value) is Choice else value for value in self.values]

    def any(self, it: Interpreter) -> Value:
        """A value that covers every item."""
        values = self.present()
        merged = values[-1] if values else Unknown()
        for value in values[-2::-1]:
            merged = value.join(it, merged, (Guess(), True))
        return merged

    def map(self, change: Callable[[Value], Value]) -> Items:
        return replace(self, values=tuple(map(change, self.present())))

    def __add__(self, other: Items) -> Items:
        return Items.of(self.values + other.values, self.exact and other.exact)

    def join(self, it: Interpreter, other: Items, guard: Guard) -> Items:
        if len(self.values) == len(other.values):
            pairs = zip(self.values, other.values, strict=True)
            return Items(tuple(a.join(it, b, guard) for a, b in pairs), self.exact and other.exact)
        shared = 0
        while shared < min(len(self.values), len(other.values)) and self.values[shared] is other.values[shared]:
            shared += 1
        a, b, tail = list(self.values[shared:]), list(other.values[shared:]), list[Value]()
        while a and b and a[-1] is b[-1]:
            tail.insert(0, a.pop())
            b.pop()
        mine = [Choice(guard, value, ABSENT) for value in a]
        theirs = [Choice(guard, ABSENT, value) for value in b]
        return Items.of([*self.values[:shared], *mine, *theirs, *tail], exact=False)

    def widen(self, it: Interpreter, later: Items, final: bool) -> Items:
        if len(self.values) != len(later.values):
            return Items(later.values, exact=False)
        pairs = zip(self.values, later.values, strict=True)
        return replace(later, values=tuple(widened(it, a, b, final) for a, b in pairs))


def _present(value: Value) -> Value:
    while isinstance(value, Choice) and ABSENT in (value.then, value.otherwise):
        value = value.otherwise if value.then is ABSENT else value.then
    return value


def widened(it: Interpreter, earlier: Value, later: Value, final: bool) -> Value:
    result = later if earlier is later else earlier.widen(it, later, final)
    assert isinstance(result, Value)
    return result


def is_none(value: Value | None) -> bool:
    return value is not None and value.is_none


def contents(value: Value) -> Sequence[Value]:
    """The values directly inside a container or choice."""
    return value.inside() or ()


def leaves(value: Value, depth: int = 4) -> list[Value]:
    """The values inside nested containers, or the value itself."""
    if (inside := value.inside()) is None:
        return [value]
    return [leaf for inner in inside for leaf in leaves(inner, depth - 1)] if depth else []


def holds_object(value: Value) -> bool:
    """Whether it is, or its containers hold, something that can be changed through it."""
    return value.is_mutable or any(leaf.is_mutable for leaf in leaves(value))
