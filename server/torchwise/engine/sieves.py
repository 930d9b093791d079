"""Tells when a loop over unlike items may never let the present item get this far."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from torchwise.engine.containers import leaves
from torchwise.engine.heap import Path
from torchwise.engine.values import Items
from torchwise.project.assignments import assignments_in
from torchwise.project.bindings import walk


def are_mixed(items: Items) -> bool:
    """Whether they may differ in size or kind, as the layers of a model do and the batches of a loader do not."""
    if items.uniform or len(items.values) < 2:
        return False
    return not all(leaf.is_scalar for value in items.values[:2] for leaf in leaves(value))


class Sieve:
    """The undecided tests in the present turn of such a loop or comprehension."""

    def __init__(self, loop: ast.For | ast.AsyncFor | ast.comprehension) -> None:
        self._loop = loop
        self._tests: tuple[tuple[ast.expr, Hashable], ...] = ()
        self._is_optional = False

    def begin(self, is_optional: bool) -> None:
        """An optional turn may not happen at all: its item may have been filtered out, or may never be asked for."""
        self._tests, self._is_optional = (), is_optional

    def note(self, test: ast.expr, key: Hashable) -> None:
        self._tests += ((test, key),)

    def may_hold_back(self, path: Path) -> bool:
        """Whether the path rests on a test of the item, or of something that is computed from it."""
        assumed = [test for test, key in self._tests if key in path]
        if self._is_optional or not assumed:
            return self._is_optional
        own = _names(self._loop.target)
        for store in assignments_in(self._loop):
            if own & _names(store.value):
                own |= _names(store.target) - {"self"}
        return any(own & _names(test) for test in assumed)


def _names(code: ast.AST) -> set[str]:
    return {node.id for node in walk(code) if isinstance(node, ast.Name)}
