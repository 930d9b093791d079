"""Text to a syntax tree, whatever state the text is in.

A simple statement that does not parse is replaced by `BROKEN(a, b)`, naming the variables that it may
assign or mutate. `BROKEN()` also stands for an unknown value: the condition of a broken `if`, the result
of a broken `return`, or what a broken statement stores in `self.name`. IPython syntax is replaced
likewise, but is no problem.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from torchwise.source.broken import BROKEN
from torchwise.source.document import Document
from torchwise.source.limits import MAX_CODE, MAX_SYNTAX_ERRORS, TOO_DEEP, too_large
from torchwise.source.nesting import cut_deep_statements
from torchwise.source.notebook import NotebookDocument
from torchwise.source.recovery import TooBrokenError, recover
from torchwise.source.reparsing import Valid, reparse
from torchwise.source.span import Span
from torchwise.source.statements import parse_lines, sections

__all__ = ["BROKEN", "Parsed", "SyntaxProblem", "parse"]


@dataclass(frozen=True)
class SyntaxProblem:
    span: Span
    """The whole broken statement, or the header of a block."""
    message: str
    is_limit: bool = False
    """Whether the code may be valid, but is past one of our limits. The message is then a whole sentence."""


@dataclass(frozen=True)
class Parsed:
    tree: ast.Module
    problems: tuple[SyntaxProblem, ...] = ()
    last_valid: Valid | None = field(default=None, compare=False, repr=False)
    """What the next version of the file is compared with."""


def parse(document: Document, earlier: Parsed | None = None) -> Parsed:
    """Never raises. Every statement that parses keeps its true position. An earlier version only saves time."""
    if len(document.text) > MAX_CODE:
        return _refused(document, too_large(MAX_CODE))
    is_valid = not isinstance(document, NotebookDocument)
    valid = earlier.last_valid if earlier and is_valid else None
    if valid and (tree := reparse(valid, document)):
        return Parsed(tree, (), Valid(document, tree))
    tree = ast.Module([], [])
    problems: list[SyntaxProblem] = []
    for section in sections(document):
        try:
            tree.body += parse_lines(document, section).body
            continue
        except SyntaxError:
            is_valid = False
        try:
            statements, faults = recover(document, section, MAX_SYNTAX_ERRORS - len(problems))
        except TooBrokenError:
            return _refused(document, f"it has more than {MAX_SYNTAX_ERRORS:,} syntax errors")
        tree.body += statements
        problems += (_problem(document, line.first, len(line.indent), line.last, message) for line, message in faults)
    for node in cut_deep_statements(tree, document):
        problems.append(_problem(document, node.lineno, document.column(node.lineno, node.col_offset), node.lineno))
    return Parsed(tree, tuple(problems), Valid(document, tree) if is_valid and not problems else valid)


def _problem(document: Document, line: int, column: int, last: int, message: str = TOO_DEEP) -> SyntaxProblem:
    end = len(document.line_text(last).rstrip())
    span = Span(document.path, line, column, last, max(end, column) if line == last else end)
    if message == TOO_DEEP:
        return SyntaxProblem(span, f"This statement was not checked: {TOO_DEEP}.", is_limit=True)
    return SyntaxProblem(span, message)


def _refused(document: Document, reason: str) -> Parsed:
    problem = SyntaxProblem(Span(document.path, 1, 0, 1, 0), f"This file was not checked: {reason}.", is_limit=True)
    return Parsed(ast.Module([], []), (problem,))
