"""What the checkpoint rules need to know of the code around a call."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from torchwise.engine.place import Place
from torchwise.project.module import FunctionNode

MAX_NAMED = 3


def statements_around(at: Place) -> Iterator[Place]:
    """The compound statements of its function that enclose a place, innermost first."""
    outer = at.statement.parent
    while outer is not None and not isinstance(outer.node, FunctionNode):
        if isinstance(outer.node, ast.stmt):
            yield outer
        outer = outer.parent


def is_tried(at: Place) -> bool:
    """Whether the code is ready for this to raise."""
    return any(isinstance(outer.node, ast.Try) and outer.node.handlers for outer in statements_around(at))


def goes_to_load_state_dict(at: Place) -> bool:
    """Whether an expression, or an item of it, is what `load_state_dict` copies from."""
    outer = at.parent
    while outer is not None and isinstance(outer.node, ast.Subscript):
        outer = outer.parent
    if outer is None or not isinstance(outer.node, ast.Call):
        return False
    is_assigned = any(keyword.arg in ("assign", None) for keyword in outer.node.keywords)
    return getattr(outer.node.func, "attr", "") == "load_state_dict" and not is_assigned


def receiver_of(call: Place) -> Place | None:
    node = call.node
    return call.to(node.func.value) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def listed(keys: Iterable[str]) -> str:
    names = [f"`{key}`" for key in keys]
    rest = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + rest
