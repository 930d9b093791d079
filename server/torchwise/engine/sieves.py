"""Tells when a loop over unlike items may never let the present item get this far."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from typing import TYPE_CHECKING

from torchwise.engine.heap import Path
from torchwise.engine.scalars import constant
from torchwise.engine.sequences import Ordered, Tuple
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Items, Unknown, leaves
from torchwise.project.assignments import assignments_in
from torchwise.project.bindings import walk

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


def are_mixed(items: Items) -> bool:
    """Whether they are known to differ in size or kind, as a model's layers do, or a loader's short last batch."""
    if items.uniform or len(items.values) < 2:
        return items.has_odd_end
    if all(isinstance(constant(value), str) for value in items.values[:2]):
        return True  # the names of a record's fields, say
    known = (leaf for value in items.values[:2] for leaf in leaves(value) if not leaf.is_scalar)
    return not all(isinstance(leaf, Unknown | Symbolic) for leaf in known)


def without_end(it: Interpreter, items: Items) -> Items:
    """For a user that may stop before the last item."""
    if not items.has_odd_end:
        return items
    *earlier, last = items.values
    last = Tuple(last.items) if isinstance(last, Ordered) else Unknown() if last.is_mutable else last
    return Items((*earlier, last.vague(it)), exact=False, uniform=True)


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
