"""Layers whose class we cannot read, as they go into a plain container of a module."""

from __future__ import annotations

import ast
import re

from torchwise.engine.events import Called
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.project.bindings import dotted_name

_LAYER = re.compile(r"(?!torch\.)[\w.]+\.(?:nn|layers)\.(?:\w+\.)*[A-Z]\w*")
_CONTAINERS = ast.List | ast.ListComp | ast.Dict | ast.DictComp


def may_build_layer(api: str | None) -> bool:
    return api == "copy.deepcopy" or _LAYER.fullmatch(api or "") is not None


def builds_layer(event: Called) -> bool:
    """A class from a library's package of layers that is given sizes, or a copy of a constructor's argument."""
    if event.callee.api != "copy.deepcopy":
        return bool(event.call.values())
    original = event.call.get(0)
    return isinstance(original, Symbolic) and original.parent is None and isinstance(original.at.node, ast.arg)


def container_of(call: Place) -> str | None:
    """The attribute of `self` that directly gets the call's result as one of several items."""
    around, statement = call.parent and call.parent.node, call.statement.node
    target = None
    match statement:
        case ast.Assign([ast.Subscript(holder)], value) if value is call.node:
            target = holder
        case ast.Assign([holder], value) if value is around and isinstance(value, _CONTAINERS):
            target = None if isinstance(value, ast.List) and len(value.elts) == 1 else holder
        case ast.Expr(ast.Call(ast.Attribute(holder, "append"), [value])) if value is call.node:
            target = holder
    owner, _, name = (target and dotted_name(target) or "").partition(".")
    return name if owner == "self" and name.isidentifier() else None


def calls_items(name: str) -> str:
    """A pattern for code that calls the items of that attribute."""
    return rf"self\.{name}\[[^][]*\]\(|for [\w, ]*?(\w+) in [^:]*self\.{name}\b[^:]*:(?:.*\n){{0,4}}.*\b\1\("
