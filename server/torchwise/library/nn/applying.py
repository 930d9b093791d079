"""`Module.apply`, which mostly runs an initialiser over many layers that are alike."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from functools import lru_cache

from torchwise.engine.calls import Call
from torchwise.engine.classes import Instance
from torchwise.engine.functions import Function, Partial
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Value
from torchwise.library.methods import method
from torchwise.library.nn import members

_PURE = frozenset({"isinstance", "hasattr", "type", "find", "sqrt", "size", "no_grad"})
_FILLS = ("normal_", "uniform_", "constant_", "orthogonal_", "zeros_", "ones_", "zero_", "fill_", "mul_", "div_")


@lru_cache(maxsize=256)
def _only_fills(function: ast.AST) -> bool:
    """Whether all it can do to a layer is to give its weights new values."""
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            return False
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if name not in _PURE and not name.endswith(_FILLS):
                return False
    return True


@method("apply")
def _apply(it: Interpreter, module: Instance, call: Call) -> Value:
    """Of torch's layers that one expression built, an initialiser runs on the first alone."""
    action = call.arg(1, "fn")
    function = action.function if isinstance(action, Partial) else action
    is_initialiser = isinstance(function, Function) and _only_fills(function.node)
    done: set[Hashable] = set()
    for inner in reversed(members.modules(module)):
        likeness = (inner.cls, inner.at.node) if is_initialiser and inner.cls.api else inner
        if likeness not in done:
            done.add(likeness)
            action.call(it, Call(call.at, [inner]))
    return module
