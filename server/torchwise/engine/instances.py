"""Instances of classes, and what reading their attributes gives."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.catching import may_return_true
from torchwise.engine.events import NotAContainer
from torchwise.engine.functions import Descriptor, Function, Partial
from torchwise.engine.heap import Holder, entries
from torchwise.engine.patches import UnseenPatch
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, TRUE, Const, Number, Plain, constant
from torchwise.engine.scopes import SHARED
from torchwise.engine.sizes import Size
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Items, Unknown, Value

if TYPE_CHECKING:
    from torchwise.engine.classes import AnyClass
    from torchwise.engine.interpreter import Interpreter

OPEN = ("open",)
"""Set on an instance that may have attributes we have not seen."""


def bound(it: Interpreter, member: Value, instance: Instance, at: Place) -> Value:
    if isinstance(member, Function):
        return Partial(member, [instance])
    if isinstance(member, Builtin) and member.receiver is None:
        return Builtin(member.model, member.api, instance)
    if isinstance(member, Descriptor):
        if member.kind == "cached_property":
            value = member.function.call(it, Call(at, [instance]))
            it.heap.write(instance, getattr(at.node, "attr", ()), value)
            return value
        if member.kind == "property":
            return member.function.call(it, Call(at, [instance]))
        return Partial(member.function, [instance.cls]) if member.kind == "classmethod" else member.function
    if isinstance(member, UnseenPatch):
        return Inherited(instance)
    return Unknown() if _is_descriptor(it, member) else member


def _is_descriptor(it: Interpreter, member: Value | None) -> bool:
    return isinstance(member, Instance) and member.cls.lookup(it, "__get__") is not None


class Instance(Value, Holder):
    """Attributes are the fields with string keys. Libraries keep their own state under other keys."""

    is_mutable = True

    def __init__(self, cls: AnyClass, at: Place) -> None:
        Holder.__init__(self)
        self.cls = cls
        self.at = at
        self.types = None if cls.is_opaque else cls.natives
        self.stand_in: Symbolic | None = None
        """On the receiver of a method that has no visible caller: the source of its unseen attributes."""

    def is_a(self, native: str) -> bool:
        return native in self.cls.natives

    def attributes(self) -> list[tuple[str, Value]]:
        return [(name, value) for name, value in self.fields.items() if isinstance(name, str)]

    def hook(self, it: Interpreter, name: str, at: Place, *args: Value) -> Value | None:
        """Call a special method, if the class has it."""
        method = self.cls.lookup(it, name)
        return None if method is None else bound(it, method, self, at).call(it, Call(at, list(args)))

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name[:2] == "__" and self._is_private_to_several(it, name):
            return Unknown()
        value: Value | None = self.fields.get(name)
        if value is not None:
            return value
        if name == "__class__":
            return self.cls
        member = self.cls.lookup(it, name)
        if member is not None:
            return bound(it, member, self, at)
        if name == "__setattr__":
            return Builtin(it.registry.functions["builtins.setattr"], receiver=self)
        if name == "__dict__":
            self.expose(it)
            return Unknown()
        if self.stand_in is not None:
            return self.stand_in.attribute(it, name, at)
        self.hook(it, "__reached__", at, Const(name))
        return self.hook(it, "__getattr__", at, Const(name)) or Inherited(self)

    def _is_private_to_several(self, it: Interpreter, name: str) -> bool:
        """Each class has a `__name` of its own, which we do not keep apart."""
        return not name.endswith("__") and sum(cls.defines(it, name) for cls in self.cls.mro) > 1

    def expose(self, it: Interpreter) -> None:
        """Any attribute may be set by name from here, so the defaults in its class no longer hold either."""
        it.forget(self)
        for cls in self.cls.mro:
            for name in cls.defaults:
                if name not in self.fields:
                    self.store(it, name, Unknown(), self.at)

    def has_attribute(self, it: Interpreter, name: str) -> bool | None:
        if name in self.fields or self.cls.lookup(it, name):
            return True
        is_closed = not (self.cls.is_opaque or self.stand_in or OPEN in self.fields)
        if is_closed and self.cls.natives:
            return False if self.hook(it, "__lacks__", self.at, Const(name)) is TRUE else None
        return False if is_closed and not self.cls.lookup(it, "__getattr__") else None

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        """A class's own `__setattr__` runs after the store, which so holds even if that cannot be followed."""
        if name == "__class__":  # for good, as a class is not kept in the heap
            it.forget(self)
            self.cls, self.types = self.cls.unknown(), None
            return
        self.store(it, name, value, at)
        custom = self.cls.lookup(it, "__setattr__") if self.cls.intercepts_stores else None
        if isinstance(custom, Function) and custom.node not in it.running:
            custom.call(it, Call(at, [self, Const(name), value]))

    def store(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        member = None if name in self.fields else self.cls.lookup(it, name)
        if _is_descriptor(it, member):  # it decides what is read back
            it.forget(value)
            return
        if isinstance(member, Descriptor) and member.setter:
            member.setter.call(it, Call(at, [self, value]))
            return
        if member is not None and not isinstance(member, Descriptor):
            self.fields[name] = bound(it, member, self, at)  # what a path that skips this store goes on seeing
        elif self.stand_in is not None and OPEN in self.fields and name not in self.fields:
            self.fields[name] = self.stand_in.attribute(it, name, at)
        is_shared = SHARED in self.fields and name in entries(self, SHARED)
        if is_shared or self.cls.intercepts_reads:  # something else may be read back
            it.forget(value)
            value = Unknown()
        it.heap.write(self, name, value)
        self.hook(it, "__stored__", at, Const(name), value)

    def call(self, it: Interpreter, call: Call) -> Value:
        method = self.cls.lookup(it, "__call__")
        return bound(it, method, self, call.at).call(it, call) if method else Inherited(self).call(it, call)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        found = self.hook(it, "__getitem__", at, index)
        if found is None:
            it.emit(NotAContainer(self, index, at))
        return found or Unknown()

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        if self.hook(it, "__setitem__", at, index, value) is None:
            it.forget(self, value)

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        return self.hook(it, f"__{'r' * reflected}{operator.rstrip('_')}__", at, other)

    def update(self, it: Interpreter, operator: str, other: Value, at: Place) -> Value | None:
        return self.hook(it, f"__i{operator.rstrip('_')}__", at, other)

    def iterate(self, it: Interpreter, at: Place) -> Items:
        iterator = self.hook(it, "__iter__", at)
        if iterator is not None and iterator is not self:
            return iterator.iterate(it, at)
        if iterator is None and self.cls.lookup(it, "__getitem__") is None:
            it.emit(NotAContainer(self, None, at))
        step = ("__next__", []) if iterator else ("__getitem__", [Plain("int")])
        samples = [self.hook(it, step[0], at, *step[1]) or Unknown() for _ in range(2)]
        return Items(tuple(samples), exact=False, uniform=True)

    def length(self, it: Interpreter) -> Size | None:
        count = self.hook(it, "__len__", self.at)
        return (
            count.size if isinstance(count, Number) else constant(count) if isinstance(constant(count), int) else None
        )

    def enter(self, it: Interpreter, at: Place) -> Value:
        it.contexts["opaque"] = True
        if isinstance(end := self.cls.lookup(it, "__exit__"), Function) and may_return_true(end.node):
            it.contexts["caught"] = "expected"
        return self.hook(it, "__enter__", at) or Unknown()

    def leave(self, it: Interpreter, at: Place) -> None:
        self.hook(it, "__exit__", at, NONE, NONE, NONE)

    def truth(self, it: Interpreter) -> bool | None:
        if self.cls.is_opaque or self.cls.lookup(it, "__len__") or self.cls.lookup(it, "__bool__"):
            return None
        return True

    def forget(self, it: Interpreter) -> Iterable[Value]:
        self.hook(it, "__forget__", self.at)
        if OPEN not in self.fields:
            it.heap.write(self, OPEN, TRUE)
            for name in sorted(self.cls.replaced_defaults(it) - self.fields.keys()):
                if not isinstance(self.cls.lookup(it, name), Descriptor):  # a subclass has made it a property
                    self.store(it, name, Unknown(), self.at)
        attributes = self.attributes()
        for name, value in attributes:
            if not self.cls.leaves_in_place(name, value):
                it.heap.write(self, name, it.registry.assumptions.forgotten(it, name, value))
        return [value for _, value in attributes]


class Inherited(Unknown):
    """An attribute from a base that we cannot see. That base knows nothing of its subclass's attributes."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        it.forget(self._instance, value)

    def call(self, it: Interpreter, call: Call) -> Value:
        if self._instance.cls.is_opaque:
            self._instance.hook(it, "__forget__", call.at)
        else:
            it.forget(self._instance)
        return it.registry.assumptions.foreign_call(it, call)
