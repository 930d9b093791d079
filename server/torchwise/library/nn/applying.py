"""`Module.apply` and loops over `modules()`, which mostly run an initialiser over many layers that are alike."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from functools import lru_cache

from torchwise.engine.calls import Call
from torchwise.engine.functions import Function, Partial
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.methods import method
from torchwise.library.nn import members

_PURE = frozenset({"isinstance", "hasattr", "type", "find", "sqrt", "size", "no_grad"})
_FILLS = ("normal_", "uniform_", "constant_", "orthogonal_", "zeros_", "ones_", "zero_", "fill_", "mul_", "div_")


@lru_cache(maxsize=256)
def _only_fills(code: ast.AST) -> bool:
    """Whether all it can do to a layer is to give its weights new values."""
    for node in ast.walk(code):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            return False
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if name not in _PURE and not name.endswith(_FILLS):
                return False
    return True


def _one_of_each(modules: Iterable[Instance]) -> list[Instance]:
    """Of torch's layers that one expression built, an initialiser need only run on the first."""
    firsts: dict[Hashable, Instance] = {}
    for module in modules:
        firsts.setdefault((module.cls, module.at.node) if module.cls.api else module, module)
    return list(firsts.values())


def walked(module: Instance, at: Place) -> list[Instance]:
    """The modules that `modules()` has to list at that place."""
    loop, found = at.parent and at.parent.node, members.modules(module)
    return _one_of_each(found) if isinstance(loop, ast.For) and _initialises(loop) else found


@lru_cache(maxsize=256)
def _initialises(loop: ast.For) -> bool:
    """A loop that counts the layers, or picks one, needs them all."""
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    fills = any(isinstance(node, ast.Attribute) and node.attr.endswith(_FILLS) for node in nodes)
    picks = any(isinstance(node, ast.Return | ast.Yield | ast.Break) for node in nodes)
    keeps = any(isinstance(node, ast.Assign) and isinstance(node.value, ast.Name) for node in nodes)
    return fills and not picks and not keeps and all(map(_only_fills, loop.body))


@method("apply")
def _apply(it: Interpreter, module: Instance, call: Call) -> Value:
    action, found = call.arg(1, "fn"), members.modules(module)[::-1]
    function = action.function if isinstance(action, Partial) else action
    for inner in _one_of_each(found) if isinstance(function, Function) and _only_fills(function.node) else found:
        action.call(it, Call(call.at, [inner]))
    return module
