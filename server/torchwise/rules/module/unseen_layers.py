"""Layers whose class we cannot read, as they go into a plain container of a module."""

from __future__ import annotations

import ast
import re

from torchwise.engine.events import Called
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.project.assignments import Assignment, assignment
from torchwise.project.bindings import dotted_name
from torchwise.rules.rule import Topic

_LAYER = re.compile(r"(?!torch\.)[\w.]+\.(?:nn|layers)\.(?:\w+\.)*[A-Z]\w*")
_CONTAINERS = ast.List | ast.ListComp | ast.Dict | ast.DictComp


def may_build_layer(topic: Topic) -> bool:
    is_unseen = not topic.api and issubclass(topic.subject, Symbolic)
    return is_unseen or topic.api == "copy.deepcopy" or _LAYER.fullmatch(topic.api) is not None


def builds_layer(event: Called) -> bool:
    """A copy of a constructor's argument, or a class that is given sizes: that argument, or a library's layer."""
    if event.callee.api == "copy.deepcopy":
        return _is_argument(event.call.get(0))
    return bool(event.call.values()) and (bool(event.callee.api) or _is_argument(event.callee))


def _is_argument(value: Value | None) -> bool:
    return isinstance(value, Symbolic) and value.parent is None and isinstance(value.at.node, ast.arg)


def container_of(call: Place) -> str | None:
    """The attribute of `self` that directly gets the call's result as one of several items."""
    around, statement = call.parent and call.parent.node, call.statement.node
    target = None
    match assignment(statement) or statement:
        case Assignment([ast.Subscript(holder)], value) if value is call.node:
            target = holder
        case Assignment([holder], value) if value is around and isinstance(value, _CONTAINERS):
            target = None if isinstance(value, ast.List) and len(value.elts) == 1 else holder
        case ast.Expr(ast.Call(ast.Attribute(holder, "append"), [value])) if value is call.node:
            target = holder
    owner, _, name = (target and dotted_name(target) or "").partition(".")
    return name if owner == "self" and name.isidentifier() else None


def calls_items(name: str) -> str:
    """A pattern for code that calls the items of that attribute."""
    return rf"self\.{name}\[[^][]*\]\(|for [\w, ]*?(\w+) in [^:]*self\.{name}\b[^:]*:(?:.*\n){{0,4}}.*\b\1\("
