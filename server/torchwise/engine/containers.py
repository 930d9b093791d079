"""Tuples, lists, ranges and dicts. Their methods are in `library.python`."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from torchwise.engine.events import LookedUp
from torchwise.engine.heap import Guard, Holder, Mergeable
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, Number, Plain, Slice, constant, integer
from torchwise.engine.sizes import Size, fresh, least
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import ABSENT, MAX_ITEMS, Choice, Guess, Items, Unknown, Value, widened
from torchwise.project.bindings import dotted_name

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

UNKNOWN_ITEMS = Items((Unknown(),), exact=False)


def equal(a: Value, b: Value) -> bool | None:
    if isinstance(a, Const) and isinstance(b, Const):
        return bool(a.value == b.value)
    return True if a is b else None


def pick(it: Interpreter, items: Items, index: Value) -> Value:
    """`items[index]` for an index that is no slice."""
    position: int | None = constant(index)
    if isinstance(position, int) and items.exact:
        return items.values[position] if -len(items.values) <= position < len(items.values) else Unknown()
    if position is not None and position in (0, -1) and items.values and not isinstance(items.values[position], Choice):
        return items.values[position]
    return items.any(it).vague(it)


class Ordered(Value):
    """What tuples and lists share."""

    kind: str

    @property
    def items(self) -> Items:
        raise NotImplementedError

    def like(self, it: Interpreter, items: Items, at: Place) -> Value:
        raise NotImplementedError

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        method = it.registry.method(self, f"builtins.{self.kind}.{name}")
        if method is None and self.kind == "list":
            it.forget(self)
        return method or Unknown()

    def has_attribute(self, it: Interpreter, name: str) -> bool | None:
        return hasattr([] if self.kind == "list" else (), name)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        if not isinstance(index, Slice):
            if index.types and not index.is_scalar and isinstance(at.node, ast.Subscript):
                it.emit(LookedUp(index, at, is_position=True))
            return pick(it, self.items, index)
        bounds = index.constant()
        if bounds is not None and self.items.exact:
            return self.like(it, Items(self.items.values[bounds]), at)
        sample = self.items.any(it).vague(it)
        has_objects = any(leaf.is_mutable for leaf in leaves(sample))
        values = self.items.values if bounds == slice(None) else (Unknown() if has_objects else sample,)
        if has_objects and bounds != slice(None):  # whatever is done to the slice is done to some of them
            it.forget(*self.items.values)
        return self.like(it, Items(values, exact=False), at)

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        if operator == "add" and isinstance(other, Ordered):
            return self.like(it, other.items + self.items if reflected else self.items + other.items, at)
        if operator == "mul" and isinstance(other, Plain | Unknown | Symbolic):
            times, values = constant(other), self.items.values
            are_numbers = all(isinstance(value, Plain) and value.kind in ("int", "float") for value in values)
            if not isinstance(other, Plain) and are_numbers and (reflected or len(values) > 1):
                return Unknown()  # the other side may as well be an array
            if isinstance(times, int) and times <= MAX_ITEMS:
                return self.like(it, Items.of(self.items.values * times, self.items.exact), at)
            return self.like(it, Items(self.items.values, exact=False, uniform=len(self.items.values) == 1), at)
        return None

    def contains(self, it: Interpreter, item: Value) -> bool | None:
        answers = [equal(item, value) for value in self.items.values]
        if not self.items.exact:
            return None
        return True if True in answers else None if None in answers else False

    def iterate(self, it: Interpreter, at: Place) -> Items:
        return self.items

    def length(self, it: Interpreter) -> Size | None:
        return self.items.size

    def truth(self, it: Interpreter) -> bool | None:
        return bool(self.items.values) if self.items.exact else None


class Tuple(Ordered):
    kind = "tuple"
    types: tuple[str, ...] | None = ("builtins.tuple",)

    def __init__(self, items: Items | Iterable[Value], names: Sequence[str | None] = ()) -> None:
        self._items = items if isinstance(items, Items) else Items.of(items)
        self.names = names

    @property
    def items(self) -> Items:
        return self._items

    @cached_property
    def bulk(self) -> int:
        """How many values it holds, in the tuples inside it too."""
        return sum(value.bulk if isinstance(value, Tuple) else 1 for value in self._items.values)

    def like(self, it: Interpreter, items: Items, at: Place) -> Value:
        return Tuple(items)

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name in self.names and self.items.exact:
            return self.items.values[self.names.index(name)]
        return super().attribute(it, name, at)

    def has_attribute(self, it: Interpreter, name: str) -> bool | None:
        return None if self.names else super().has_attribute(it, name)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        return self.items.values

    def vague(self, it: Interpreter) -> Value:
        return Tuple(self.items.map(lambda value: value.vague(it)), self.names)

    def postponed(self, it: Interpreter) -> Value:
        values = tuple(value.postponed(it) for value in self.items.values)
        return self if values == self.items.values else Tuple(replace(self.items, values=values), self.names)

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        if isinstance(other, Tuple) and len(other.items.values) == len(self.items.values):
            return Tuple(self.items.join(it, other.items, guard), self.names)
        return None

    def widen(self, it: Interpreter, later: Value, final: bool) -> Value:
        if type(later) is not Tuple:
            return later
        return Tuple(self.items.widen(it, later.items, final), later.names)


class Set(Tuple):
    """A set of constants, whose order is unknown."""

    types = ("builtins.set",)

    def iterate(self, it: Interpreter, at: Place) -> Items:
        items = self.items
        return Items(items.values, exact=False, count=items.size) if len(items.values) > 1 else items


class List(Ordered, Holder):
    kind = "list"
    types = ("builtins.list",)
    is_mutable = True

    def __init__(self, items: Items, at: Place) -> None:
        Holder.__init__(self)
        self.fields["items"] = items
        self.at = at

    @property
    def items(self) -> Items:
        items: Items = self.fields["items"]
        return items

    def replace(self, it: Interpreter, items: Items) -> None:
        it.heap.write(self, "items", items)

    def like(self, it: Interpreter, items: Items, at: Place) -> Value:
        return List(items, at)

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        values, position = list(self.items.values), constant(index)
        if self.items.exact and isinstance(position, int) and -len(values) <= position < len(values):
            values[position] = value
            self.replace(it, Items(tuple(values)))
        else:
            it.forget(value)
            self.replace(it, UNKNOWN_ITEMS)

    def update(self, it: Interpreter, operator: str, other: Value, at: Place) -> Value:
        self.replace(it, self.items + other.iterate(it, at) if operator == "add" else Items(self.items.values, False))
        return self

    def forget(self, it: Interpreter) -> Iterable[Value]:
        values = self.items.values
        self.replace(it, UNKNOWN_ITEMS)
        return values

    def widen(self, it: Interpreter, later: Value, final: bool) -> Value:
        if isinstance(later, List) and later.born > self.born and later not in (inside := it.remember(List, set[List])):
            inside.add(later)  # a list may hold itself
            try:
                later.replace(it, self.items.widen(it, later.items, final))
            finally:
                inside.remove(later)
        return later


class Range(Value):
    types = ("builtins.range",)

    def __init__(self, start: Size, stop: Size, step: Size) -> None:
        self.start, self.stop, self.step = start, stop, step

    def length(self, it: Interpreter) -> Size | None:
        if isinstance(self.start, int) and isinstance(self.stop, int) and isinstance(self.step, int) and self.step:
            return max(0, -((self.start - self.stop) // self.step))
        return self.stop - self.start if self.step == 1 else None

    def iterate(self, it: Interpreter, at: Place) -> Items:
        count = self.length(it)
        if isinstance(count, int) and count <= MAX_ITEMS // 2:
            return Items(tuple(integer(self.start + turn * self.step) for turn in range(count)), uniform=True)
        first, step = least(self.start), least(self.step)
        later = fresh(least=first + step if first is not None and step is not None and step > 0 else None)
        return Items((integer(self.start), Number(later)), exact=False, uniform=True, count=count)


def key_of(value: Value) -> Hashable | None:
    """What a dict files a key under, if the key is known."""
    if isinstance(value, Const):
        return ("const", value.value)
    return ("api", value.api) if value.api else None


def _is_object(value: Value) -> bool:
    return value.is_mutable and not isinstance(value, Ordered | Dict | Choice)


@dataclass(eq=False)
class Entries(Mergeable):
    """A dict's contents; never changed."""

    known: dict[Hashable, tuple[Value, Value]]
    """Keys and values. A key that only some paths stored has a value that may be `ABSENT`."""
    others: tuple[Value, ...] = ()
    """Samples of the values under unknown keys."""

    def stored(self, it: Interpreter, key: Value, value: Value) -> Entries:
        filed = key_of(key)
        if filed is not None and (filed in self.known or len(self.known) < 4 * MAX_ITEMS):
            return Entries({**self.known, filed: (key, value)}, self.others)
        if filed is not None:
            return Entries(self.known, (Unknown(),))
        known = {at: (name, value.join(it, old, (Guess(), True))) for at, (name, old) in self.known.items()}
        names_field = isinstance(key, Tuple) and any(isinstance(constant(part), str) for part in key.items.values)
        if names_field and not value.is_mutable:  # the other fields need not be alike, but an object must stay in reach
            value = Unknown()
        earlier = [old.then if isinstance(old, Choice) else old for old in self.others[-1:]]
        if _is_object(value) and earlier and _is_object(earlier[0]) and earlier[0] is not value:
            value = Choice((Guess(), True), value, earlier[0])  # layers, say, of which the last is not the first
        return Entries(known, (value,))  # it may have replaced any earlier sample

    def join(self, it: Interpreter, other: Entries, guard: Guard) -> Entries:
        known = {}
        for filed, (key, _) in {**self.known, **other.known}.items():
            mine, theirs = (side.known[filed][1] if filed in side.known else ABSENT for side in (self, other))
            known[filed] = (
                key,
                Choice(guard, mine, theirs) if ABSENT in (mine, theirs) else mine.join(it, theirs, guard),
            )
        return Entries(known, (*self.others[-1:], *other.others[-1:]))

    def widen(self, it: Interpreter, later: Entries, final: bool) -> Entries:
        known = {
            filed: (key, widened(it, self.known[filed][1], value, final) if filed in self.known else value)
            for filed, (key, value) in later.known.items()
        }
        added = [value for filed, (_, value) in known.items() if filed not in self.known]
        return Entries(known, later.others or (tuple(added[-1:]) if final else ()))

    def _present(self) -> tuple[list[Value], bool]:
        """The known keys' values, taking each optional one as there, and whether those are exactly the dict's."""
        values = [value for _, value in self.known.values()]
        present = Items(tuple(values)).present()
        return present, not self.others and present == values

    def values(self) -> Items:
        present, exact = self._present()
        return Items.of([*present, *self.others], exact)

    def pairs(self) -> Items:
        present, exact = self._present()
        pairs = [Tuple((key, value)) for (key, _), value in zip(self.known.values(), present, strict=True)]
        return Items.of([*pairs, *(Tuple((Unknown(), value)) for value in self.others)], exact)


UNKNOWN_ENTRIES = Entries({}, (Unknown(),))


class Dict(Value, Holder):
    types = ("builtins.dict",)
    is_mutable = True

    def __init__(self, entries: Entries, at: Place) -> None:
        Holder.__init__(self)
        self.fields["entries"] = entries
        self.at = at

    @staticmethod
    def of(values: dict[str, Value], at: Place, partial: bool = False) -> Dict:
        known: dict[Hashable, tuple[Value, Value]] = {("const", k): (Const(k), v) for k, v in values.items()}
        return Dict(Entries(known, (Unknown(),) if partial else ()), at)

    @property
    def entries(self) -> Entries:
        entries: Entries = self.fields["entries"]
        return entries

    def replace(self, it: Interpreter, entries: Entries) -> None:
        it.heap.write(self, "entries", entries)

    def values(self) -> Items:
        return self.entries.values()

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        method = it.registry.method(self, f"builtins.dict.{name}")
        if method is None:
            it.forget(self)
        return method or Unknown()

    def has_attribute(self, it: Interpreter, name: str) -> bool | None:
        return hasattr({}, name)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        filed = key_of(index)
        if filed in self.entries.known:
            return Items((self.entries.known[filed][1].current(it),)).present()[0]
        is_closed = type(self) is Dict and self.entries.known and not self.entries.others
        if filed is None and is_closed and isinstance(at.node, ast.Subscript):
            it.emit(LookedUp(index, at))
        if filed is not None and self.entries.known:  # a record, whose fields need not be alike
            return Unknown()
        return (self.values() if filed is None else Items(self.entries.others)).any(it).vague(it)

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        if isinstance(index, Tuple | Number):
            it.heap.write(self, "other key", index)
        if key_of(index) is None and it.frame.sieves and it.is_sifting:
            value = value.vague(it)  # it stands for whichever items pass
        entries, key = self.entries.stored(it, index, value), getattr(at.node, "slice", at.node)
        if self.entries.others and key_of(index) is None and (dotted_name(key) or "").startswith("self."):
            entries = Entries(entries.known, (value, Unknown()))  # a configured field, unlike the others
        self.replace(it, entries)

    @property
    def has_string_keys(self) -> bool:
        """As far as its keys are known."""
        are_strings = (key.types == ("builtins.str",) for key, _ in self.entries.known.values())
        return "other key" not in self.fields and all(are_strings)

    def contains(self, it: Interpreter, item: Value) -> bool | None:
        filed = key_of(item)
        if filed in self.entries.known:
            value = self.entries.known[filed][1].current(it)
            return None if isinstance(value, Choice) and ABSENT in value.options() else value is not ABSENT
        return None if self.entries.others or (filed is None and self.entries.known) else False

    def iterate(self, it: Interpreter, at: Place) -> Items:
        return self.entries.pairs().map(lambda pair: pair.unpack(it, 2, at)[0])

    def length(self, it: Interpreter) -> Size | None:
        return self.entries.values().size

    def truth(self, it: Interpreter) -> bool | None:
        count = self.length(it)
        return None if count is None else bool(count)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        values = self.values().values
        self.replace(it, UNKNOWN_ENTRIES)
        return values


def contents(value: Value) -> Sequence[Value]:
    """The values directly inside a container or choice."""
    if isinstance(value, Ordered):
        return value.items.present()
    if isinstance(value, Dict):
        return value.values().values
    return value.options() if isinstance(value, Choice) else ()


_CONTAINERS = Ordered | Dict | Choice


def leaves(value: Value, depth: int = 4) -> list[Value]:
    """The values inside nested containers, or the value itself."""
    if not isinstance(value, _CONTAINERS):
        return [value]
    return [leaf for inner in contents(value) for leaf in leaves(inner, depth - 1)] if depth else []
