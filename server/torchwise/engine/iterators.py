"""Iterators and views, whose items are known from the start here but really follow what they are made from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torchwise.engine.dicts import Dict
from torchwise.engine.heap import Learned, Slot, learned
from torchwise.engine.place import Place
from torchwise.engine.scalars import TRUE
from torchwise.engine.sequences import List, Range, Tuple
from torchwise.engine.values import Items, Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


class Lazy(List):
    """If one of `slots` changes, its items are computed `again`. Where that would run code twice, they are blurred."""

    def __init__(self, items: Items, at: Place, slots: Sequence[Slot], again: Callable[[], Items] | None = None):
        super().__init__(items, at)
        self.slots, self._again = slots, again
        self.fields["seen"], self.fields["computed"] = Learned(self._state()), Learned(items)

    @classmethod
    def over(cls, sources: Sequence[Value], at: Place, compute: Callable[[], Items]) -> Lazy:
        """For items that are only picked from the sources."""
        return cls(compute(), at, list(slots_of(sources)), compute if all(map(_is_inert, sources)) else None)

    def _state(self) -> list[object]:
        return [holder.fields.get(key) for holder, key in self.slots]

    def current(self, it: Interpreter) -> Value:
        if self.slots and (state := self._state()) != learned(self, "seen"):
            it.heap.write(self, "seen", Learned(state))
            if self._again and self.items is learned(self, "computed"):
                self.replace(it, self._again())
                it.heap.write(self, "computed", Learned(self.items))
            else:
                self.replace(it, replace(self.items.map(lambda item: item.vague(it)), exact=False, count=None))
        return self


class OnePass(Lazy):
    """A generator, or what `zip` and the like give. A second user gets only what the first has left."""

    def iterate(self, it: Interpreter, at: Place) -> Items:
        if "is used" in self.fields:
            return replace(self.items, exact=False, count=None)
        it.heap.write(self, "is used", TRUE)
        return self.items

    def contains(self, it: Interpreter, item: Value) -> bool | None:
        self.iterate(it, self.at)
        return None


class Cursor(Lazy):
    """What `iter` gives. Whoever goes through it leaves it at some later item."""

    def iterate(self, it: Interpreter, at: Place) -> Items:
        items = self.items
        if items.values and not items.uniform:
            self.replace(it, Items((items.any(it).vague(it),), exact=False, uniform=True))
        return items


def slots_of(sources: Iterable[Value]) -> Iterable[Slot]:
    for source in sources:
        if isinstance(source, Lazy):
            yield from source.slots
        elif isinstance(source, List | Dict):
            yield source, "items" if isinstance(source, List) else "entries"


def _is_inert(source: Value) -> bool:
    """Whether going through it again runs no code, and gives the same items."""
    return isinstance(source, List | Tuple | Dict | Range) and not isinstance(source, Cursor | OnePass)


def as_left_by_turn(it: Interpreter, source: Value, items: Items) -> Items:
    """The items of a loop, whose body may have changed the list that it goes through."""
    if not isinstance(source, List) or isinstance(source, Cursor):
        return items
    source.current(it)
    now = source.items
    is_followed = items.exact and (now.exact or len(now.values) > len(items.values))
    return now if is_followed or len(now.values) == len(items.values) else items
