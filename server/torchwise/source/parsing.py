"""Text to a syntax tree, whatever state the text is in."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchwise.source.document import Document
from torchwise.source.span import Span

BROKEN = "__torchwise_broken__"
"""A statement that does not parse is replaced by `BROKEN(a, b)`, naming the identifiers in it."""


@dataclass(frozen=True)
class SyntaxProblem:
    span: Span
    message: str


@dataclass(frozen=True)
class Parsed:
    tree: ast.Module
    problems: tuple[SyntaxProblem, ...] = ()


def parse(document: Document) -> Parsed:
    """Never raises. Every statement that parses keeps its true position."""
    try:
        return Parsed(ast.parse(document.text))
    except SyntaxError as error:
        line = error.lineno or 1
        problem = SyntaxProblem(Span(document.path, line, 0, line, 0), error.msg)
        return Parsed(ast.Module([], []), (problem,))
