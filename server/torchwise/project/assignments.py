"""Assignments in the source, with or without an annotation."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import NamedTuple

from torchwise.project.bindings import walk

ASSIGNED = r""" *(?::[\w.\[\], |"']{1,80})?=(?!=)"""
"""A pattern for what follows a name that is being assigned, up to the `=`."""


class Assignment(NamedTuple):
    targets: list[ast.expr]
    value: ast.expr
    node: ast.stmt

    @property
    def target(self) -> ast.expr:
        return self.targets[0]


def assignment(node: ast.AST | None) -> Assignment | None:
    if isinstance(node, ast.Assign):
        return Assignment(node.targets, node.value, node)
    return Assignment([node.target], node.value, node) if isinstance(node, ast.AnnAssign) and node.value else None


@lru_cache(maxsize=64)
def assignments_in(scope: ast.AST) -> tuple[Assignment, ...]:
    return tuple(filter(None, map(assignment, walk(scope))))


def last_assignment(scope: ast.AST, name: str, line: int) -> Assignment | None:
    """Of a variable, above a line."""
    above = (store for store in assignments_in(scope) if store.node.lineno < line)
    named = (store for store in above if getattr(store.target, "id", "") == name)
    return max(named, key=lambda store: store.node.lineno, default=None)
