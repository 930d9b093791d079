"""Text to a syntax tree, whatever state the text is in.

A simple statement that does not parse is replaced by `BROKEN(a, b)`, naming the variables that it may
assign or mutate. `BROKEN()` also stands for an unknown value: the condition of a broken `if`, the result
of a broken `return`, or what a broken statement stores in `self.name`. IPython syntax is replaced
likewise, but is no problem.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

from torchwise.source.broken import BROKEN
from torchwise.source.document import Document
from torchwise.source.limits import MAX_CODE, MAX_SYNTAX_ERRORS, TOO_DEEP, too_large
from torchwise.source.nesting import cut_deep_statements, has_deep_statements
from torchwise.source.notebook import NotebookDocument
from torchwise.source.recovery import Problem, TooBrokenError, recover, recover_part
from torchwise.source.reparsing import Valid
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


_Cell = tuple[int, str]
"""Its first line and its text."""


class _Section(NamedTuple):
    statements: list[ast.stmt]
    problems: list[SyntaxProblem]
    is_recovered: bool = False


@dataclass(frozen=True)
class Parsed:
    tree: ast.Module
    problems: tuple[SyntaxProblem, ...] = ()
    last_valid: Valid | None = field(default=None, compare=False, repr=False)
    """What the next version of the file is compared with."""
    cells: dict[_Cell, _Section] = field(default_factory=dict, compare=False, repr=False)
    """For the next version of a notebook."""


def parse(document: Document, earlier: Parsed | None = None) -> Parsed:
    """Never raises. Every statement that parses keeps its true position. An earlier version only saves time."""
    if len(document.text) > MAX_CODE:
        return _refused(document, too_large(MAX_CODE))
    try:
        if isinstance(document, NotebookDocument):
            return _parse_notebook(document, earlier.cells if earlier else {})
        return _parse_script(document, earlier.last_valid if earlier else None)
    except TooBrokenError:
        return _refused(document, f"it has more than {MAX_SYNTAX_ERRORS:,} syntax errors")


def _parse_script(document: Document, valid: Valid | None) -> Parsed:
    if valid and (parsed := _parse_change(document, valid)):
        return parsed
    section = _parse_section(document, range(1, len(document.lines) + 1), MAX_SYNTAX_ERRORS)
    tree = ast.Module(section.statements, [])
    problems = (*section.problems, *_cut(tree, document))
    return Parsed(tree, problems, valid if section.is_recovered or problems else Valid(document, tree))


def _parse_change(document: Document, valid: Valid) -> Parsed | None:
    """What a whole parse would give. None if the change reaches beyond its own statements."""
    change = valid.change_in(document)
    try:
        section = _Section(parse_lines(document, change.lines).body, [])
    except SyntaxError:
        recovered = recover_part(document, change.lines, MAX_SYNTAX_ERRORS)
        if recovered is None:
            return None
        section = _recovered(document, *recovered)
    if has_deep_statements(ast.Module(section.statements, []), document):
        return None
    tree = valid.around(change, section.statements, document)
    return Parsed(tree, tuple(section.problems), valid if section.is_recovered else Valid(document, tree))


def _parse_notebook(document: NotebookDocument, known: dict[_Cell, _Section]) -> Parsed:
    tree, new = ast.Module([], []), ast.Module([], [])
    problems: list[SyntaxProblem] = []
    cells: dict[_Cell, _Section] = {}
    for cell, lines in zip(document.cells, sections(document), strict=True):
        section = known.get(key := (cell.first_line, cell.source))
        if section is None or len(problems) + len(section.problems) > MAX_SYNTAX_ERRORS:
            section = _parse_section(document, lines, MAX_SYNTAX_ERRORS - len(problems))
            new.body += section.statements
        cells[key] = section
        tree.body += section.statements
        problems += section.problems
    if has_deep_statements(new, document):  # Cutting changes them, so the next version must parse them again.
        return Parsed(tree, (*problems, *_cut(tree, document)))
    return Parsed(tree, tuple(problems), cells=cells)


def _parse_section(document: Document, lines: range, max_errors: int) -> _Section:
    try:
        return _Section(parse_lines(document, lines).body, [])
    except SyntaxError:
        return _recovered(document, *recover(document, lines, max_errors))


def _recovered(document: Document, statements: list[ast.stmt], faults: list[Problem]) -> _Section:
    problems = [_problem(document, line.first, len(line.indent), line.last, message) for line, message in faults]
    return _Section(statements, problems, is_recovered=True)


def _cut(tree: ast.Module, document: Document) -> list[SyntaxProblem]:
    return [
        _problem(document, node.lineno, document.column(node.lineno, node.col_offset), node.lineno)
        for node in cut_deep_statements(tree, document)
    ]


def _problem(document: Document, line: int, column: int, last: int, message: str = TOO_DEEP) -> SyntaxProblem:
    end = len(document.line_text(last).rstrip())
    span = Span(document.path, line, column, last, max(end, column) if line == last else end)
    if message == TOO_DEEP:
        return SyntaxProblem(span, f"This statement was not checked: {TOO_DEEP}.", is_limit=True)
    return SyntaxProblem(span, message)


def _refused(document: Document, reason: str) -> Parsed:
    problem = SyntaxProblem(Span(document.path, 1, 0, 1, 0), f"This file was not checked: {reason}.", is_limit=True)
    return Parsed(ast.Module([], []), (problem,))
