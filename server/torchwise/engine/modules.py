"""Imports, and the globals of files that are not being run from top to bottom."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from torchwise.engine.calls import Call
from torchwise.engine.patches import patch, patched
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const
from torchwise.engine.scopes import Scope
from torchwise.engine.values import Unknown, Value
from torchwise.project import reads
from torchwise.project.assignments import assignment
from torchwise.project.bindings import bound_name
from torchwise.project.module import ModuleFile

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

MAX_CHAIN = 100
"""Globals that are computed one from another."""


class External(Value):
    """A name in a library whose source is not read."""

    def __init__(self, name: str) -> None:
        self.name = self.api = name

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if self.name.count(".") >= 8:
            return Unknown()
        return patched(it, self.name, name) or external(it, f"{self.name}.{name}", at)

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        patch(it, self.name, name, self.attribute(it, name, at), value)

    def call(self, it: Interpreter, call: Call) -> Value:
        model = it.registry.model(self.name)
        if model is None and self.name.endswith(".__init__"):  # a base knows nothing of its subclass's attributes
            return it.unknown_call(call.without_receiver())
        return model(it, call) if model else it.registry.assumptions.foreign_call(it, call)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        return self if self.name.startswith("typing.") else Unknown()

    def enter(self, it: Interpreter, at: Place) -> Value:
        return Unknown()

    def merge(self, it: Interpreter, other: Value, guard: object) -> Value | None:
        return self if isinstance(other, External) and other.name == self.name else None


def external(it: Interpreter, name: str, at: Place) -> Value:
    registry = it.registry
    name = registry.aliases.get(name, name)
    if name in registry.getters:
        return registry.getters[name](it, at)
    found: Value = it.memo.get(name) or registry.native_class(name) or it.remember(name, lambda: External(name))
    return found


class Module(Value):
    """One of the project's modules, or a folder of them."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _installed_as(self) -> str | None:
        if "site-packages" not in self.path.parts:
            return None
        parts = self.path.with_suffix("").parts
        return ".".join(parts[parts.index("site-packages") + 1 :]).removesuffix(".__init__")

    def find(self, it: Interpreter, name: str, at: Place) -> Value | None:
        """A model of an installed package's function says more than its source."""
        if self._installed_as and f"{self._installed_as}.{name}" in it.registry.functions:
            return external(it, f"{self._installed_as}.{name}", at)
        if self.path.suffix == ".py" and it.reads.ask(reads.is_readable, self.path):
            value = module_scope(it, it.reads.project.module(self.path)).own(it, name, at)
            if value is not None:
                return value
        inner = it.reads.ask(reads.submodule_path, self.path, name)
        return _module(it, inner) if inner else None

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return self.find(it, name, at) or Unknown()

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        if self.path.suffix == ".py" and it.reads.ask(reads.is_readable, self.path):
            scope = module_scope(it, it.reads.project.module(self.path))
            scope.fields.setdefault(name, self.attribute(it, name, at))
            scope.assign(it, name, value)

    def truth(self, it: Interpreter) -> bool:
        return True


def _module(it: Interpreter, path: Path) -> Module:
    module: Module = it.remember(path, lambda: Module(path))
    return module


def import_module(it: Interpreter, name: str, level: int, at: Place) -> Value:
    if level or name.partition(".")[0] not in it.registry.packages:
        path = it.reads.ask(reads.module_path, at.file.path, name, level)
        if path is not None:
            return _module(it, path)
    if level:
        return Unknown()
    first, *rest = name.split(".")
    value = external(it, first, at)
    for part in rest:
        value = value.attribute(it, part, at)
    return value


def module_scope(it: Interpreter, file: ModuleFile) -> ModuleScope:
    scope: ModuleScope = it.remember(file, lambda: ModuleScope(file))
    return scope


class ModuleScope(Scope):
    """Finds each global on first use, by running only the statements that write it."""

    def __init__(self, file: ModuleFile) -> None:
        super().__init__(None)
        self.file = file
        self.born = 0  # as old as the analysis, however late it is first needed

    def lookup(self, it: Interpreter, name: str, at: Place) -> Value | None:
        return self.fields.get(name) or it.memo.get((self, name)) or self.own(it, name, at) or builtin(it, name, at)

    def own(self, it: Interpreter, name: str, at: Place) -> Value | None:
        value: Value | None = self.fields.get(name)
        if value is not None:
            return value
        key = (self, name)
        if key not in it.memo:
            it.memo[key] = None  # an import cycle finds nothing
            it.memo[key] = self._compute(it, name, at)
        computed: Value | None = it.memo[key]
        return computed

    def _compute(self, it: Interpreter, name: str, at: Place) -> Value | None:
        file = self.file
        if name == "__name__":
            return Const("__main__" if file is it.file else file.path.stem)
        it.reads.ask(reads.global_digest, file.path, name)
        statements = file.bindings.slice(name)
        if name in file.bindings.rebound or len(it.frames) > MAX_CHAIN or any(map(_repeats, statements)):
            return Unknown()
        if file.path.suffix == ".ipynb" and sum(isinstance(node, ast.FunctionDef) for node in statements) > 1:
            return Unknown()  # each version serves the cells that run while it is in force
        if not statements:
            return from_stars(it, file, name, at)
        if len(statements) == 1 and isinstance(first := statements[0], ast.Import | ast.ImportFrom):
            it.steps += 1
            alias = next(alias for alias in reversed(first.names) if bound_name(alias) == name)
            return Imported(first, alias, Place(file, first, it.via_for(file)))
        scope = _TopLevel(self)
        it.run_detached(file, scope, statements)
        value: Value | None = scope.fields.get(name)
        if value is not None and it.registry.assumptions.may_move(value) and _is_replaced(statements, name):
            return Unknown()  # a function may have run while an earlier model or tensor had the name
        is_data = value is not None and not all(isinstance(node, _DEFINITIONS) for node in statements)
        if (
            value is not None
            and is_data
            and (it.registry.assumptions.may_move(value) or it.reads.ask(reads.global_is_filled, file.path, name))
        ):
            mark = it.heap.mark()
            it.forget(value)
            it.heap.keep(mark)
        return value


_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def _is_replaced(statements: Iterable[ast.stmt], name: str) -> bool:
    """Whether several plain assignments give it values that owe nothing to each other."""
    values = (store.value for statement in statements if (store := assignment(statement)))
    return sum(all(getattr(node, "id", "") != name for node in ast.walk(value)) for value in values) > 1


def _repeats(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return any(map(_repeats, [*statement.body, *statement.orelse]))
    return isinstance(statement, ast.For | ast.While | ast.With)


class _TopLevel(Scope):
    """Where one global's statements run. They must not see a value that the file assigns further down."""

    def __init__(self, module: ModuleScope) -> None:
        super().__init__(module)
        self._module = module

    def capture(self) -> Scope:
        return self._module

    def lookup(self, it: Interpreter, name: str, at: Place) -> Value | None:
        file = self._module.file
        line: int = getattr(at.node, "lineno", 1)
        if name not in self.fields and at.file is file and it.reads.is_assigned_below(file, name, line):
            return Unknown()
        return super().lookup(it, name, at)


class ScriptScope(Scope):
    """The globals of the file that runs from top to bottom."""

    def __init__(self, file: ModuleFile) -> None:
        super().__init__(None)
        self.file = file
        self.fields["__name__"] = Const("__main__")

    def lookup(self, it: Interpreter, name: str, at: Place) -> Value | None:
        return self.fields.get(name) or from_stars(it, self.file, name, at) or builtin(it, name, at)


def from_stars(it: Interpreter, file: ModuleFile, name: str, at: Place) -> Value | None:
    """A module that only imports the name, perhaps from this very package, gives way to one that defines it."""
    fallback = None
    for star in reversed(file.bindings.stars):
        module = import_module(it, star.module or "", star.level, Place(file, star, at.via))
        if isinstance(module, Module):
            found = None if name.startswith("_") else module.find(it, name, at)
        elif isinstance(module, External) and f"builtins.{name}" not in it.registry.functions:
            found = module.attribute(it, name, at) if it.registry.exports(module.name, name) else None
        else:
            continue
        if isinstance(found, Imported) and found.leads_to(it, file):
            fallback = fallback or found
        elif found is not None:
            return found
    return fallback


def builtin(it: Interpreter, name: str, at: Place) -> Value | None:
    return external(it, f"builtins.{name}", at) if name in _BUILTINS else None


_BUILTINS = frozenset(dir(builtins))


def run_import(it: Interpreter, node: ast.Import | ast.ImportFrom) -> Iterable[tuple[str, Value]]:
    at = it.at(node)
    return ((bound_name(alias), Imported(node, alias, at)) for alias in node.names if alias.name != "*")


class Imported(Value):
    """A name that an import binds. It is resolved when first read, as most never are."""

    def __init__(self, node: ast.Import | ast.ImportFrom, alias: ast.alias, at: Place) -> None:
        self._at = at
        if isinstance(node, ast.ImportFrom):
            self._module, self._level, self._name = node.module or "", node.level, alias.name
        else:
            self._module, self._level, self._name = alias.name if alias.asname else bound_name(alias), 0, ""

    def current(self, it: Interpreter) -> Value:
        key = (self, "value")
        if key not in it.memo:
            it.memo[key] = self._cycle(it)
            value = import_module(it, self._module, self._level, self._at)
            if self._name:
                value = value.attribute(it, self._name, self._at).current(it)
            it.memo[key] = value
        found: Value = it.memo[key]
        return found.current(it)

    def leads_to(self, it: Interpreter, file: ModuleFile) -> bool:
        """Whether it takes its name from that file, or from a package around it."""
        source = self._source(it)
        return source is not None and source.name == "__init__.py" and file.path.is_relative_to(source.parent)

    def _source(self, it: Interpreter) -> Path | None:
        """The module of the project that it takes a name from."""
        if not self._name or (not self._level and self._module.partition(".")[0] in it.registry.packages):
            return None
        return it.reads.ask(reads.module_path, self._at.file.path, self._module, self._level)

    def _cycle(self, it: Interpreter) -> Value:
        """What `from . import name` finds when the package's own `name` is this very import."""
        package = self._source(it)
        inner = package and it.reads.ask(reads.submodule_path, package, self._name)
        return _module(it, inner) if inner else Unknown()

    def join(self, it: Interpreter, other: Value, guard: tuple[object, bool]) -> Value:
        """A library's name mostly has one meaning under two spellings, but two back ends of a project differ."""
        is_other = isinstance(other, Imported) and self._level and other._level and other._module != self._module
        return Unknown() if is_other else self
