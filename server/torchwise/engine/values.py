"""The protocol that every value follows, and the values that know least."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from torchwise.engine.heap import Guard, Mergeable, flipped, outcome_on
from torchwise.engine.place import Place
from torchwise.engine.sizes import Size, fresh

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

MAX_CHOICES = 4
MAX_ITEMS = 64
LARGEST, LONGEST = 2**64, 1000
"""The largest integer and the longest computed string that are kept as constants."""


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

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        """One value that covers both, if this kind has one."""
        return None

    def join(self, it: Interpreter, other: Value, guard: Guard) -> Value:
        if other is self:
            return self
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
        return (self.then if outcome == self.guard[1] else self.otherwise).current(it)

    def options(self) -> list[Value]:
        sides = (self.then, self.otherwise)
        return [leaf for side in sides for leaf in (side.options() if isinstance(side, Choice) else [side])]

    def each(self, it: Interpreter, action: Callable[[Value], Value | None]) -> Value:
        """Act on each side but `None`, which a working program does not use as an object."""
        sides = [side for side in (self.then, self.otherwise) if not is_none(side) and side is not ABSENT]
        if len(sides) < 2:
            return (action(sides[0].current(it)) if sides else None) or Unknown()
        return it.split(self, lambda side: action(side) or NONE)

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
        found = [side.iterate(it, at) for side in (self.then, self.otherwise) if not is_none(side)]
        return found[0] if len(found) == 1 else found[0].join(it, found[1], self.guard)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        return self.then, self.otherwise

    def vague(self, it: Interpreter) -> Value:
        return self.then.vague(it).join(it, self.otherwise.vague(it), (Guess(), True))

    def widen(self, it: Interpreter, later: Value, final: bool) -> Value:
        return Unknown() if all(isinstance(option, Plain) for option in self.options()) else later


@cache
def _types_of(kind: str) -> tuple[str, ...]:
    return (f"builtins.{kind}", "builtins.int") if kind == "bool" else (f"builtins.{kind}",)


class Plain(Value):
    """A number, string or the like: certainly no tensor."""

    def __init__(self, kind: str | None = None) -> None:
        self.kind = kind
        if kind:
            self.types = _types_of(kind)

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return Builtin(lambda it, call: Plain())

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        return Plain(self.kind) if self.kind == "str" else Unknown()

    def unary(self, it: Interpreter, operator: str, at: Place) -> Value:
        return Plain(self.kind)

    def vague(self, it: Interpreter) -> Value:
        return Unknown() if is_none(self) else any_of_kind(self.kind)

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        if not isinstance(other, Plain) or is_none(other):
            return None
        return any_of_kind(self.kind if self.kind == other.kind else None)

    def widen(self, it: Interpreter, later: Value, final: bool) -> Value:
        if is_none(self) or (self.kind == "bool" and not final):
            return later
        return self.merge(it, later, (object(), True)) or later


class Number(Plain):
    """A symbolic integer."""

    def __init__(self, size: Size) -> None:
        super().__init__("int")
        self.size = size

    def unary(self, it: Interpreter, operator: str, at: Place) -> Value:
        return integer(-self.size if operator == "neg" else fresh())

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        return self if isinstance(other, Number) and other.size == self.size else super().merge(it, other, guard)


class Text(Plain):
    """A string of which only the start is known, such as `f"cuda:{rank}"`."""

    def __init__(self, prefix: str) -> None:
        super().__init__("str")
        self.prefix = prefix


class Const(Plain):
    def __init__(self, value: Any, at: Place | None = None) -> None:
        kind = self.kind = type(value).__name__
        self.types = _types_of(kind)
        self.value = value
        self.at = at
        """The literal that it came from."""

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if self.value is None:
            return Unknown()
        return it.registry.method(self, f"builtins.{self.kind}.{name}") or super().attribute(it, name, at)

    def has_attribute(self, it: Interpreter, name: str) -> bool:
        return hasattr(self.value, name)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        bounds = index.constant() if isinstance(index, Slice) else constant(index)
        try:
            return Const(self.value[bounds])
        except (TypeError, IndexError, ValueError):
            return super().item(it, index, at)

    def unary(self, it: Interpreter, operator: str, at: Place) -> Value:
        if not isinstance(self.value, int | float) or operator == "invert":
            return Plain()
        return Const(-self.value if operator == "neg" else self.value)

    def contains(self, it: Interpreter, item: Value) -> bool | None:
        part = constant(item)
        return part in self.value if isinstance(self.value, str) and isinstance(part, str) else None

    def iterate(self, it: Interpreter, at: Place) -> Items:
        if isinstance(self.value, str):
            return Items.of(map(Const, self.value))
        return super().iterate(it, at)

    def length(self, it: Interpreter) -> Size | None:
        return len(self.value) if isinstance(self.value, str | bytes) else None

    def truth(self, it: Interpreter) -> bool:
        return bool(self.value)

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        if isinstance(other, Const) and other.kind == self.kind and other.value == self.value:
            return self
        if self.value is None or (isinstance(other, Const) and self.kind in ("bool", "str")):
            return None
        return super().merge(it, other, guard)


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


class Slice(Value):
    types = ("builtins.slice",)

    def __init__(self, start: Value, stop: Value, step: Value) -> None:
        self.start, self.stop, self.step = start, stop, step

    def constant(self) -> slice | None:
        parts = (self.start, self.stop, self.step)
        known = all(is_none(part) or isinstance(constant(part), int) for part in parts) and constant(self.step) != 0
        return slice(*map(constant, parts)) if known else None


@dataclass(eq=False)
class Items(Mergeable):
    """What iteration yields; never changed. Unless `exact`, these are samples in order, each of any multiplicity."""

    values: tuple[Value, ...]
    exact: bool = True
    uniform: bool = False
    """Every item is like the samples, as a loader's batches are."""
    count: Size | None = None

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
        return Items(tuple(map(change, self.present())), self.exact, self.uniform, self.count)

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


@dataclass(eq=False, slots=True)
class Call:
    at: Place
    args: list[Value]
    kwargs: dict[str, Value] = field(default_factory=dict)
    partial: bool = False
    """Some arguments are unknown, having come from `*args` or `**kwargs`."""
    sources: Sequence[tuple[Value, ast.AST]] = ()
    """The expressions that gave the arguments."""
    spread: Items | None = None
    """All positional arguments, when their number is unknown; `args` then holds those before the gap."""

    def get(self, position: int | None, *names: str) -> Value | None:
        if position is not None and position < len(self.args):
            return self.args[position]
        for name in names:
            if name in self.kwargs:
                return self.kwargs[name]
        return None

    def arg(self, position: int | None, *names: str, default: Value | None = None) -> Value:
        """Like `get`, but an argument that `*args` or `**kwargs` may hide is unknown."""
        return self.get(position, *names) or (Unknown() if self.partial or default is None else default)

    def with_receiver(self, receiver: Value) -> Call:
        spread = self.spread and Items((receiver,)) + self.spread
        return Call(self.at, [receiver, *self.args], self.kwargs, self.partial, self.sources, spread)

    def without_receiver(self) -> Call:
        spread = self.spread and Items(self.spread.values[1:], exact=False)
        return Call(self.at, self.args[1:], self.kwargs, self.partial, self.sources, spread)

    def with_args(self, *args: Value) -> Call:
        return Call(self.at, list(args), sources=self.sources)

    def source(self, value: Value) -> Place | None:
        for known, node in self.sources:
            if known is value:
                return self.at.to(node)
        return None

    def values(self) -> list[Value]:
        return [*(self.spread.present() if self.spread else self.args), *self.kwargs.values()]


Model = Callable[["Interpreter", Call], Value]


class Builtin(Value):
    """A function that we model in Python. A method gets its receiver as the first argument."""

    def __init__(self, model: Model, api: str | None = None, receiver: Value | None = None) -> None:
        self.model = model
        self.api = api
        self.receiver = receiver

    def call(self, it: Interpreter, call: Call) -> Value:
        return self.model(it, call if self.receiver is None else call.with_receiver(self.receiver))

    def truth(self, it: Interpreter) -> bool:
        return True

    def forget(self, it: Interpreter) -> Iterable[Value]:
        return () if self.receiver is None else (self.receiver,)


def is_none(value: Value | None) -> bool:
    return isinstance(value, Const) and value.value is None


def constant(value: Value | None) -> Any:
    """The Python value of a constant, else `None`."""
    return value.value if isinstance(value, Const) else None


def literal(node: ast.Constant, at: Place) -> Value:
    value = node.value
    if value is None:
        return NONE
    return any_of_kind("int") if type(value) is int and value > LARGEST else Const(value, at)


def integer(size: Size) -> Value:
    return Const(size) if isinstance(size, int) else Number(size)


def boolean(truth: bool | None) -> Value:
    return Plain("bool") if truth is None else TRUE if truth else FALSE


def any_of_kind(kind: str | None) -> Plain:
    return Number(fresh()) if kind == "int" else Plain(kind)


def identity(value: Value) -> Hashable:
    """Equal for two values that are certainly equal."""
    if isinstance(value, Const):
        return ("const", value.value)
    return value.size if isinstance(value, Number) else value
