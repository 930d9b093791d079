"""The `if` statements around an act. The engine decides a counter's tests on the turns that it follows, so only the
syntax shows that an act is not for every turn.
"""

from __future__ import annotations

import ast

from torchwise.engine.place import Place
from torchwise.project.assignments import assignments_in
from torchwise.project.bindings import dotted_name, walk
from torchwise.rules.training.timeline import Act


def _leaves_early(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and isinstance(node.body[-1], ast.Continue | ast.Return)


def tests_before(act: Act) -> set[Place]:
    """The `if` statements, within its innermost loop, that decide whether an act happens."""
    found: set[Place] = set()
    loop = act.loops[-1].node if act.turns else None
    for call in (act.at, *reversed(act.callers)):
        place: Place | None = call.statement
        while place is not None and not isinstance(place.node, ast.FunctionDef | ast.AsyncFunctionDef):
            if place.node is loop:
                return found
            if isinstance(place.node, ast.If):
                found.add(place)
            block = place.block
            earlier = block[: block.index(place.node)] if isinstance(place.node, ast.stmt) and block else []
            found.update(place.to(node) for node in earlier if _leaves_early(node))
            place = place.parent
    return found


def _has_remainder(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Mod) for inner in walk(node))


def is_periodic(branch: Place) -> bool:
    """Whether an `if` counts turns: by a remainder, or by a counter that it resets."""
    assert isinstance(branch.node, ast.If)
    test = branch.node.test
    names = {dotted_name(node) for node in walk(test) if isinstance(node, ast.Name | ast.Attribute)} - {None}
    around = branch.parent.node if branch.parent else branch.node
    for store in assignments_in(around):
        if dotted_name(store.target) in names:
            is_reset = store.node in branch.node.body and ast.unparse(store.value) == "0"
            if is_reset or _has_remainder(store.value):
                return True
    return _has_remainder(test)
