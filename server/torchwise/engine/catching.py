"""Reads from the code which exceptions it may catch."""

from __future__ import annotations

import ast

from torchwise.project.bindings import dotted_name, walk

_BROAD = frozenset({None, "Exception", "BaseException"})
_OF_TORCH = frozenset({"RuntimeError", "TypeError", "ValueError", "IndexError"})


def recovering(node: ast.Try) -> list[ast.ExceptHandler]:
    """The handlers that do not end by raising."""
    return [handler for handler in node.handlers if not isinstance(handler.body[-1], ast.Raise)]


def how_caught(node: ast.Try) -> str | None:
    """Whether an error of torch's is "expected" there, or only "swallowed" with every other."""
    names = {name for handler in recovering(node) for name in _exception_names(handler.type)}
    return "expected" if names & _OF_TORCH else "swallowed" if names & _BROAD else None


def _exception_names(node: ast.expr | None) -> list[str | None]:
    if isinstance(node, ast.Tuple):
        return [name for element in node.elts for name in _exception_names(element)]
    return [None if node is None else dotted_name(node) or ""]


def catches_at_yield(function: ast.AST) -> bool:
    """Whether a function under `contextmanager` catches what its block raises."""
    tries = (node for node in walk(function) if isinstance(node, ast.Try) and how_caught(node))
    return any(isinstance(inner, ast.Yield) for node in tries for line in node.body for inner in walk(line))


def may_return_true(function: ast.AST) -> bool:
    """As an `__exit__` does to swallow an exception. One that hands on another's answer seldom means to."""
    results = (node.value for node in walk(function) if isinstance(node, ast.Return) and node.value)
    return any(
        bool(result.value) if isinstance(result, ast.Constant) else "__exit__" not in ast.unparse(result)
        for result in results
    )
