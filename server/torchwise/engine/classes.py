"""Classes, the user's and libraries', and their instances."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.catching import may_return_true
from torchwise.engine.containers import Tuple
from torchwise.engine.events import Constructed, NotAContainer
from torchwise.engine.functions import Descriptor, Function, Partial
from torchwise.engine.heap import Holder, entries
from torchwise.engine.modules import External
from torchwise.engine.patches import patch, patched
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, TRUE, Const, Number, Plain, constant, literal
from torchwise.engine.scopes import SHARED, Scope
from torchwise.engine.sizes import Size
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Items, Unknown, Value
from torchwise.project import reads
from torchwise.project.module import FunctionNode

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

_EMPTY_BASES = frozenset({"builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol"})
OPEN = ("open",)
"""Set on an instance that may have attributes we have not seen."""
Keeps = Callable[[str, Value], bool]
"""Whether unknown code is taken to leave this attribute of an instance in place."""


class AnyClass(Value):
    name: str
    mro: list[AnyClass]
    is_opaque = False
    """It has a base about which nothing is known."""
    keeps: Keeps | None = None
    intercepts_stores = False
    """It or a base defines `__setattr__`."""
    intercepts_reads = False
    """The same for `__getattribute__`."""

    def member(self, it: Interpreter, name: str) -> Value | None:
        raise NotImplementedError

    def lookup(self, it: Interpreter, name: str, after: AnyClass | None = None) -> Value | None:
        for cls in self.mro[self.mro.index(after) + 1 :] if after and after in self.mro else self.mro:
            found = cls.member(it, name)
            if found is not None:
                return found
        return None

    @cached_property
    def natives(self) -> tuple[str, ...]:
        return tuple(cls.name for cls in self.mro if isinstance(cls, NativeClass))

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name == "__name__":
            return Const(self.name.rpartition(".")[2])
        found = self.lookup(it, name)
        if isinstance(found, Descriptor):
            return Partial(found.function, [self]) if found.kind == "classmethod" else found.function
        return found or Unknown()

    def call(self, it: Interpreter, call: Call) -> Value:
        new = self.lookup(it, "__new__")
        if new is not None:
            return new.call(it, call.with_receiver(self)) if isinstance(new, Builtin) else it.unknown_call(call)
        instance = Instance(self, call.at)
        self.initialise(it, instance, call)
        return instance

    def initialise(self, it: Interpreter, instance: Instance, call: Call) -> None:
        instance.hook(it, "__created__", call.at)
        constructor = self.lookup(it, "__init__")
        if constructor is not None:
            constructor.call(it, call.with_receiver(instance))
        if self.is_opaque and not isinstance(constructor, Function):
            it.unknown_call(call)
        it.emit(Constructed(instance, call))

    def truth(self, it: Interpreter) -> bool:
        return True


class NativeClass(AnyClass):
    """A library's class. Its methods are the registry's functions named `class.method`."""

    def __init__(self, name: str, base: NativeClass | None = None, keeps: Keeps | None = None) -> None:
        self.name = self.api = name
        self.mro = [self, *(base.mro if base else [])]
        self.keeps = keeps or (base.keeps if base else None)
        self._members: dict[str, Value | None] = {}

    def member(self, it: Interpreter, name: str) -> Value | None:
        if name not in self._members:
            self._members[name] = self._model(it, f"{self.name}.{name}")
        return patched(it, self.name, name) or self._members[name]

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        patch(it, self.name, name, self.lookup(it, name) or Unknown(), value)

    def _model(self, it: Interpreter, full: str) -> Value | None:
        model = it.registry.functions.get(full)
        if model is None:
            return None
        return Descriptor("classmethod", Builtin(model)) if full in it.registry.class_methods else Builtin(model, full)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        return self


_SOME_CLASS = NativeClass("object")
_SOME_CLASS.is_opaque = True


class Class(AnyClass, Holder):
    def __init__(self, it: Interpreter, node: ast.ClassDef, bases: Sequence[Value], scope: Scope) -> None:
        Holder.__init__(self)
        self.node = node
        self.name = node.name
        self.at = it.at(node)
        self.scope = scope
        self.traits: dict[str, Any] = {}
        """What decorators such as `dataclass` added."""
        self._writers = it.frame.file.members(node)
        known = [base for base in bases if isinstance(base, AnyClass)]
        unknown = [base for base in bases if not isinstance(base, AnyClass) and base.api not in _EMPTY_BASES]
        self.is_opaque = bool(unknown) or any(base.is_opaque for base in known)
        self.unknown_bases: list[str] = [base.api or "" for base in unknown]
        """The dotted names of the bases that are not modelled, inherited ones included."""
        self.unknown_bases += [name for base in known if isinstance(base, Class) for name in base.unknown_bases]
        self._is_enum = any(name.startswith("enum.") for name in self.unknown_bases)
        metaclasses = (ast.unparse(keyword.value) for keyword in node.keywords if keyword.arg == "metaclass")
        self._has_metaclass: bool = any(not name.endswith("ABCMeta") for name in metaclasses) or any(
            isinstance(base, Class) and base._has_metaclass for base in known
        )
        """It may replace the objects in the class body that declare fields."""
        if self.is_opaque and not any(base.natives for base in known):
            signs = {*self._writers, *(name.rpartition(".")[2] for name in self.unknown_bases)}
            known += [base for sign, base in it.registry.implied_bases.items() if sign in signs]
        inherited = [cls for base in known for cls in base.mro]
        self.mro = [self, *(cls for index, cls in enumerate(inherited) if cls not in inherited[index + 1 :])]
        self.keeps = next((cls.keeps for cls in inherited if cls.keeps), None)
        self.is_built_by_metaclass: bool = any(isinstance(base, Class) and base.is_built_by_metaclass for base in known)
        self.outer_values: dict[str, Value] = {}
        """Its members are computed on first use, but from what the variables around it held when it was defined."""
        self.intercepts_stores = "__setattr__" in self._writers or any(base.intercepts_stores for base in known)
        self.intercepts_reads = "__getattribute__" in self._writers or any(base.intercepts_reads for base in known)
        it.reads.ask(reads.class_digest, self.at.file.path, self.at.file.unit_at(node.lineno).key)

    def member(self, it: Interpreter, name: str) -> Value | None:
        value: Value | None = self.fields.get(name) or self.traits.get(name)
        if value is not None or name not in self._writers:
            return value
        key = (self, name)
        if key not in it.memo:
            it.memo[key] = None
            value = self._compute(it, name)
            is_replaced = self._is_enum and isinstance(value, Plain | Tuple)
            it.memo[key] = Unknown() if is_replaced or (self._has_metaclass and isinstance(value, Instance)) else value
        computed: Value | None = it.memo[key]
        return computed and computed.current(it)

    def _compute(self, it: Interpreter, name: str) -> Value | None:
        """Methods and fields with a literal are so common that they get no frame."""
        file, (first, *others) = self.at.file, self._writers[name]
        if not others and isinstance(first, ast.FunctionDef) and not first.decorator_list:
            return Function(first, file, self.scope, self)
        is_field = not others and isinstance(first, ast.AnnAssign) and first.simple
        if is_field and isinstance(node := getattr(first, "value", None), ast.Constant):
            it.steps += 1
            return literal(node, Place(file, node, it.via_for(file)))
        scope = ClassScope(self)
        it.run_detached(file, scope, self._writers[name])
        value: Value | None = scope.fields.get(name)
        return value

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        self.fields.setdefault(name, self.lookup(it, name) or Unknown())
        it.heap.write(self, name, value)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        return Unknown() if self._is_enum else self

    def call(self, it: Interpreter, call: Call) -> Value:
        it.entered.add(self.at)
        if self.is_built_by_metaclass:
            return it.unknown_call(call)
        return Unknown() if self._is_enum else super().call(it, call)

    @property
    def defaults(self) -> list[str]:
        """The names that its body assigns to."""
        own = ((name, writers[0]) for name, writers in self._writers.items() if not name.startswith("__"))
        return [name for name, first in own if isinstance(first, ast.Assign | ast.AnnAssign)]

    def defines(self, it: Interpreter, name: str) -> bool:
        """Whether its own body, or one of its own methods, assigns an attribute."""
        return any(name in names for _, names in self._own_stores(it)) or name in self._writers

    def stores(self, it: Interpreter) -> Iterator[tuple[str, frozenset[str]]]:
        """Each method, inherited ones too, with the attributes that it assigns."""
        for cls in self.mro:
            if isinstance(cls, Class):
                yield from cls._own_stores(it)

    def _own_stores(self, it: Interpreter) -> Iterator[tuple[str, frozenset[str]]]:
        file = self.at.file
        it.reads.ask(reads.class_stores, file.path, file.unit_at(self.node.lineno).key)
        for node in self.node.body:
            if isinstance(node, FunctionNode):
                yield node.name, file.stored_attributes(node)


class ClassScope(Scope):
    def __init__(self, cls: Class) -> None:
        super().__init__(cls.scope)
        self.cls = cls

    def capture(self) -> Scope:
        return self.cls.scope

    def lookup(self, it: Interpreter, name: str, at: Place) -> Value | None:
        own = self.fields.get(name) or self.cls.member(it, name)
        return own or self.cls.outer_values.get(name) or super().lookup(it, name, at)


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
        owners = (cls for cls in self.cls.mro if isinstance(cls, Class) and cls.defines(it, name))
        return not name.endswith("__") and len(list(owners)) > 1

    def expose(self, it: Interpreter) -> None:
        """Any attribute may be set by name from here, so the defaults in its class no longer hold either."""
        it.forget(self)
        for cls in self.cls.mro:
            for name in cls.defaults if isinstance(cls, Class) else ():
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
            self.cls, self.types = _SOME_CLASS, None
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
        attributes, keeps = self.attributes(), self.cls.keeps
        for name, value in attributes:
            if not isinstance(value, _KEPT) and not (keeps and keeps(name, value)):
                it.heap.write(self, name, it.registry.assumptions.forgotten(it, name, value))
        return [value for _, value in attributes]


_KEPT = (Instance, Function, Partial, AnyClass, External, Unknown)
"""Attributes that code outside the class is taken not to replace."""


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
