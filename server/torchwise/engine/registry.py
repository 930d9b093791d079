"""How the engine is told about libraries."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from torchwise.engine.calls import Builtin, Call, Model
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.project.module import ModuleFile

if TYPE_CHECKING:
    from torchwise.engine.classes import NativeClass
    from torchwise.engine.instances import Instance
    from torchwise.engine.interpreter import Interpreter
    from torchwise.engine.symbolic import Symbolic

Getter = Callable[["Interpreter", Place], Value]


class Assumptions(Protocol):
    """What a library makes of code that has no visible caller."""

    def parameter(self, it: Interpreter, function: Place, parameter: ast.arg, owner: Value | None) -> Value: ...

    def is_open(self, default: ast.expr) -> bool:
        """Whether callers are as likely to pass something else as to keep this default."""

    def attribute(self, it: Interpreter, value: Symbolic, name: str, at: Place) -> Value | None: ...

    def call(self, it: Interpreter, value: Symbolic, call: Call) -> Value: ...

    def item(self, it: Interpreter, value: Symbolic, index: Value, at: Place) -> Value | None: ...

    def set_item(self, it: Interpreter, value: Symbolic, index: Value, item: Value, at: Place) -> bool: ...

    def operate(
        self, it: Interpreter, value: Symbolic, operator: str, other: Value, result: Symbolic, at: Place
    ) -> Value: ...

    def merge(self, it: Interpreter, value: Symbolic, other: Value) -> Value | None: ...

    def constructed(self, it: Interpreter, instance: Instance, at: Place) -> None:
        """Between `__init__` and the method under analysis, the unseen caller does what is usual."""

    def foreign_call(self, it: Interpreter, call: Call) -> Value:
        """A call of code that we cannot see, such as a package that is neither modelled nor read."""

    def is_array(self, value: Value) -> bool:
        """Whether storing an item in it, or `+=`, changes only its elements."""

    def replaced(self, it: Interpreter, first: Value, later: Value) -> None:
        """`later` stands for whatever other methods may have put in an attribute that held `first`."""

    def forgotten(self, it: Interpreter, name: str, value: Value) -> Value:
        """What an attribute holds once unseen code has had its owner."""

    def is_relevant(self, it: Interpreter, file: ModuleFile, call: Call) -> bool:
        """Whether a call of a function in that file is worth following at length."""

    def may_move(self, value: Value) -> bool:
        """Whether a global's state depends on what the rest of the program does to it."""

    def returned(self, it: Interpreter, result: Value, function: Place) -> None:
        """The unseen caller gets the result."""


class Registry:
    assumptions: Assumptions

    def __init__(self) -> None:
        self.functions: dict[str, Model] = {}
        self.class_methods: set[str] = set()
        self.getters: dict[str, Getter] = {}
        self.classes: dict[str, NativeClass] = {}
        self.aliases: dict[str, str] = {}
        self.packages: dict[str, Callable[[str], Model | None]] = {}
        """Packages that are never read as source, each with the model for any name not listed above."""
        self.class_finders: list[Callable[[str], NativeClass | None]] = []
        self.catalogues: list[Callable[[str], bool]] = []
        self.implied_bases: dict[str, NativeClass] = {}
        """The base that a class with an unknown base is taken to have, by that base's name or a method's."""

    def function(self, *names: str) -> Callable[[Model], Model]:
        def register(model: Model) -> Model:
            self.functions.update(dict.fromkeys(names, model))
            return model

        return register

    def getter(self, *names: str) -> Callable[[Getter], Getter]:
        def register(getter: Getter) -> Getter:
            self.getters.update(dict.fromkeys(names, getter))
            return getter

        return register

    def method(self, receiver: Value, name: str) -> Builtin | None:
        model = self.functions.get(name)
        return Builtin(model, name, receiver) if model else None

    def native_class(self, name: str) -> NativeClass | None:
        if name not in self.classes:
            found = next((cls for finder in self.class_finders if (cls := finder(name))), None)
            if found is None:
                return None
            self.classes[name] = found
        return self.classes[name]

    def model(self, name: str) -> Model | None:
        if name in self.functions:
            return self.functions[name]
        fallback = self.packages.get(name.partition(".")[0])
        return fallback(name) if fallback else None

    def exports(self, module: str, name: str) -> bool:
        """Whether `from module import *` is known to bind the name."""
        full = self.aliases.get(f"{module}.{name}", f"{module}.{name}")
        return full in self.functions or full in self.getters or any(exists(full) for exists in self.catalogues)
