"""Variables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchwise.engine.heap import Holder, entries
from torchwise.engine.place import Place
from torchwise.engine.values import Unknown, Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

SHARED = ("shared",)
"""The names in a scope or an object that unseen code may change at any time."""


class Scope(Holder):
    def __init__(self, parent: Scope | None) -> None:
        super().__init__()
        self.parent = parent
        self.outer_names: dict[str, Scope] = {}
        """Where the names declared `global` or `nonlocal` live."""
        self.is_captured = False

    @property
    def module(self) -> Scope:
        return self.parent.module if self.parent else self

    def capture(self) -> Scope:
        """The scope that a function defined here closes over."""
        self.is_captured = True
        if self.parent:
            self.parent.capture()
        return self

    def lookup(self, it: Interpreter, name: str, at: Place) -> Value | None:
        value: Value | None = self.fields.get(name)
        if value is not None:
            return value
        return self.parent.lookup(it, name, at) if self.parent else None

    def assign(self, it: Interpreter, name: str, value: Value | None) -> None:
        owner = self.outer_names.get(name, self)
        if SHARED in owner.fields and value is not None and name in entries(owner, SHARED):
            it.heap.write(owner, name, Unknown())  # first, as the value may be the function that changes it
            it.forget(value)
        else:
            it.heap.write(owner, name, value)

    def share(self, it: Interpreter, name: str) -> None:
        """Code that we cannot see may change this variable at any time from now on."""
        if name not in entries(self, SHARED):
            it.heap.append(self, SHARED, name)
        self.assign(it, name, self.fields.get(name) or Unknown())

    def owner_of(self, name: str) -> Scope:
        return self if name in self.fields or self.parent is None else self.parent.owner_of(name)
