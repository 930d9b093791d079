"""Generators, `map` and coroutines run at once here. This blurs what depends on when they really run."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from torchwise.engine.heap import Holder, Slot
from torchwise.engine.iterators import OnePass
from torchwise.engine.place import Place
from torchwise.engine.scopes import Scope
from torchwise.engine.sequences import List
from torchwise.engine.values import Value
from torchwise.project.bindings import local_names, names_written, walk

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

_PASS_ON = frozenset({"enumerate", "zip", "iter", "map", "filter", "tqdm", "chain", "cycle", "islice"})
_STOP_EARLY = frozenset({"next", "any", "all"})


def runs_at_once(made: Place) -> bool:
    """Whether an iterator or a coroutine is run to its end where it is made."""
    outer = made.parent
    node = outer and outer.node
    if outer is not None and isinstance(node, ast.Call) and made.node is not node.func:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        return runs_at_once(outer) if name in _PASS_ON else name not in _STOP_EARLY
    if isinstance(node, ast.Assign):
        return isinstance(node.targets[0], ast.Tuple | ast.List)
    return isinstance(node, ast.Starred | ast.Await | ast.YieldFrom | ast.keyword | ast.AugAssign)


def run_lazily(it: Interpreter, made: Place, code: ast.AST, scope: Scope, run: Callable[[], Value]) -> Value:
    """Run code whose items are really computed later, between the turns of their user. `scope` has its variables."""
    result = it.quietly(run) if _is_overtaken(made, code) else run()
    if not isinstance(result, List):
        return result
    items = result.items
    later = tuple(value.postponed(it) for value in items.values[1:])
    return OnePass(replace(items, values=items.values[:1] + later), result.at, _slots_read(code, scope))


@lru_cache(maxsize=256)
def _mentions(code: ast.AST) -> tuple[tuple[str, str | None], ...]:
    """The variables in some code, each alone and with every attribute that is read from it."""
    found: dict[tuple[str, str | None], None] = {}
    for node in walk(code):
        if isinstance(node, ast.Name):
            found[node.id, None] = None
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            found[node.value.id, node.attr] = None
    return tuple(found)


def _slots_read(code: ast.AST, scope: Scope) -> list[Slot]:
    slots: list[Slot] = []
    for name, attribute in _mentions(code):
        owner = scope.owner_of(name)
        if attribute is None and name not in local_names(code):
            slots.append((owner, name))
        elif attribute and isinstance(holder := owner.fields.get(name), Holder):
            slots.append((holder, attribute))
    return slots


def _is_overtaken(made: Place, code: ast.AST) -> bool:
    """Whether it is kept in a variable, and one that it reads is assigned again before that is used."""
    target = made.assigned_to
    if target is None or not isinstance(target.node, ast.Name):
        return False
    statement, block = made.statement.node, made.block
    read = {name for name, _ in _mentions(code)} - local_names(code)
    for later in block[block.index(statement) + 1 :] if statement in block else ():
        if (target.node.id, None) in _mentions(later):
            break
        if read & names_written(later):
            return True
    return False
