"""Which statements give a module's globals their values, found without running anything."""

from __future__ import annotations

import ast
import copy
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

from torchwise.source.parsing import BROKEN

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SCOPES = (*_DEFINITIONS, ast.Lambda, ast.comprehension)
_LEAVES = frozenset({ast.Name, ast.Constant, ast.Global, ast.Nonlocal})
_LEAF_FIELDS = frozenset({"ctx", "id", "attr", "arg", "kind", "type_comment", "kwd_attrs"})
_GLOBAL = re.compile(r"global(?<!\wglobal)[ \t]+(\w+(?:[ \t]*,[ \t]*\w+)*)")
_MUTATORS = frozenset({"append", "extend", "insert", "update", "pop", "add", "setdefault", "clear", "remove"})
_FILLED = re.compile(
    rf"\n[ \t]+(?![ \t])(\w+)(?=[.\[])"
    rf"(?=(?:\[.*\]|\.[\w.]+) *[-+*]?=[^=]|(?:\[.*\])?\.(?:{'|'.join(sorted(_MUTATORS))})\()"
)


def root_name(node: ast.AST) -> str | None:
    """`a` for `a`, `a.b` and `a[0].b`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def dotted_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def stored_attributes(method: ast.FunctionDef | ast.AsyncFunctionDef) -> frozenset[str]:
    """The attributes of its receiver that a method assigns or fills; `*` if it uses `setattr`."""
    parameters = [*method.args.posonlyargs, *method.args.args]
    if not parameters:
        return frozenset()
    receiver, names = parameters[0].arg, set[str]()
    for node in walk(method):
        if type(node) is ast.Call and node.args and dotted_name(node.func) == "setattr":
            names.update("*" if dotted_name(node.args[0]) == receiver else ())
        elif isinstance(target := _changed_by(node), ast.Attribute) and dotted_name(target.value) == receiver:
            names.add(target.attr)
    return frozenset(names)


@lru_cache(maxsize=256)
def local_names(code: ast.AST) -> frozenset[str]:
    """The parameters and assigned variables anywhere in a function or a comprehension."""
    return frozenset(
        node.arg if isinstance(node, ast.arg) else node.id
        for node in walk(code)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )


@lru_cache(maxsize=256)
def outer_changes(function: ast.AST) -> tuple[tuple[str, ast.Global | ast.Nonlocal | None], ...]:
    """The variables around a function that it changes. Each has its declaration, or none if it is only filled."""
    declared: dict[str, ast.Global | ast.Nonlocal | None] = {}
    filled, own = [], set()
    for node in walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(dict.fromkeys(node.names, node))
        elif isinstance(node, ast.arg):
            own.add(node.arg)
        elif isinstance(target := _changed_by(node), ast.Name):
            filled.append(target.id)
            own.update([target.id] if target is node else ())
    return tuple((dict.fromkeys(name for name in filled if name not in own) | declared).items())


@lru_cache(maxsize=256)
def outer_stores(function: ast.AST) -> tuple[tuple[str, str], ...]:
    """The attributes that a function assigns on variables around it, as a hook does on the `self` of a method."""
    own = local_names(function)
    stores = [node for node in walk(function) if isinstance(getattr(node, "ctx", None), ast.Store)]
    named = ((dotted_name(node.value), node.attr) for node in stores if isinstance(node, ast.Attribute))
    return tuple(dict.fromkeys((name, attr) for name, attr in named if name and "." not in name and name not in own))


def _changed_by(node: ast.AST) -> ast.AST | None:
    """What a call such as `append` or a store changes, less any subscripts."""
    if type(node) is ast.Call:
        if not isinstance(node.func, ast.Attribute) or node.func.attr not in _MUTATORS:
            return None
        node = node.func.value
    elif type(getattr(node, "ctx", None)) not in (ast.Store, ast.Del):
        return None
    while isinstance(node, ast.Subscript):
        node = node.value
    return node


def returns_its_argument(function: ast.FunctionDef) -> bool:
    """Whether it ends by returning its one parameter, and can return nothing else."""
    spec = function.args
    parameters = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)]
    if len(parameters) != 1 or spec.kwonlyargs or not isinstance(function.body[-1], ast.Return):
        return False
    for node in walk(function)[1:]:
        if isinstance(node, (*_DEFINITIONS, ast.Yield, ast.YieldFrom)):
            return False
        if isinstance(node, ast.Return) and getattr(node.value, "id", None) not in parameters:
            return False
        if isinstance(node, ast.Name) and node.id in parameters and not isinstance(node.ctx, ast.Load):
            return False
    return True


def own_nodes(node: ast.AST, *, values: bool = True) -> Iterator[ast.AST]:
    """Walk a statement without entering the scopes inside it. Without `values`, skip expressions but targets."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            inner = children(node)[::-1]
            pending += inner if values else [child for child in inner if not _is_value(child)]


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, and quicker. It leaves out contexts such as `ast.Load`."""
    found: list[ast.AST] = []
    kind: type = type(node)
    for name in _branching_fields(kind):
        value = getattr(node, name, None)
        if type(value) is list:
            found += filter(None, value)
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


@cache
def _branching_fields(kind: type) -> tuple[str, ...]:
    fields = () if kind in _LEAVES else getattr(kind, "_fields", ())
    return tuple(name for name in fields if name not in _LEAF_FIELDS)


def walk(node: ast.AST) -> list[ast.AST]:
    """As `ast.walk`, with `children`."""
    found = [node]
    for outer in found:
        if type(outer) not in _LEAVES:
            found += children(outer)
    return found


def _is_value(node: ast.AST) -> bool:
    return isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def names_written(statement: ast.stmt, *, walrus: bool = True) -> set[str]:
    """Names that a statement binds, or whose value it visibly changes. It is quicker if there can be no `walrus`."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    names: set[str | None] = set()
    for node in own_nodes(statement, values=walrus):
        if isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(bound_name(node))
        elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            names.add(root_name(node))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            if isinstance(node.value.func, ast.Attribute):
                names.add(root_name(node.value.func))
            elif dotted_name(node.value.func) == BROKEN:
                names.update(root_name(argument) for argument in node.value.args)
    return {name for name in names if name}


class Bindings:
    def __init__(self, tree: ast.Module, text: str) -> None:
        self._text = text.replace("\r", "\n")
        self._walrus = ":=" in text
        self._writers: dict[str, list[ast.stmt]] = defaultdict(list)
        self.stars: list[ast.ImportFrom] = []
        self.imported: set[str] = set()
        for statement in tree.body:
            for name in names_written(statement, walrus=self._walrus):
                self._writers[name].append(statement)
            for node in () if isinstance(statement, _DEFINITIONS) else own_nodes(statement, values=False):
                if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                    self.stars.append(node)
                elif isinstance(node, ast.alias):
                    self.imported.add(bound_name(node))
        self.rebound = frozenset(name.strip() for names in _GLOBAL.findall(text) for name in names.split(","))
        """Globals that a function declares, and so may assign at any time."""
        self._slices: dict[str, list[ast.stmt]] = {}

    def slice(self, name: str) -> list[ast.stmt]:
        """The top level, reduced to the statements that write `name` and the conditions around them."""
        if name not in self._slices:
            self._slices[name] = self._reduce(self._writers.get(name, []), name)
        return self._slices[name]

    def _reduce(self, body: list[ast.stmt], name: str) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        for statement in body:
            if name not in names_written(statement, walrus=self._walrus):
                continue
            if isinstance(statement, ast.If):
                statement = copy.copy(statement)
                statement.body, statement.orelse = (
                    self._reduce(statement.body, name),
                    self._reduce(statement.orelse, name),
                )
                kept += [statement] if statement.body or statement.orelse else []
            elif isinstance(statement, ast.Try):
                handlers = [inner for handler in statement.handlers for inner in handler.body]
                kept += self._reduce([*statement.body, *statement.orelse], name) or self._reduce(handlers, name)
            elif name in self.imported and not _binds(statement, name):
                continue  # `torch.manual_seed(0)` says nothing about what `torch` is
            else:
                kept.append(statement)
        return kept

    def may_be_filled(self, name: str) -> bool:
        """Whether code inside a function or loop seems to change the object that `name` holds."""
        return name in self._filled

    @cached_property
    def _filled(self) -> frozenset[str]:
        return frozenset(_FILLED.findall(f"\n{self._text}"))


def _binds(statement: ast.stmt, name: str) -> bool:
    return any(
        isinstance(node, (*_DEFINITIONS, ast.alias))
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in own_nodes(statement)
    )
