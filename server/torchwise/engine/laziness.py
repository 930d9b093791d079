"""Generators, `map` and coroutines run at once here. This blurs what depends on when they really run."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from torchwise.engine.place import Place
from torchwise.engine.sequences import List
from torchwise.engine.values import Items, Value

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


def run_lazily(it: Interpreter, made: Place, run: Callable[[], Value]) -> Value:
    """What it changes may not have happened yet, and its later items are computed between the turns of their user."""
    if runs_at_once(made):
        return run()
    result = it.perhaps(run)
    if isinstance(result, List):
        result.replace(it, postponed(it, result.items))
    return result


def postponed(it: Interpreter, items: Items) -> Items:
    return replace(items, values=(*items.values[:1], *(value.postponed(it) for value in items.values[1:])))


class Cursor(List):
    """What `iter` gives. Whoever goes through it leaves it at some later item."""

    def iterate(self, it: Interpreter, at: Place) -> Items:
        items = self.items
        if items.values and not items.uniform:
            self.replace(it, Items((items.any(it).vague(it),), exact=False, uniform=True))
        return items
