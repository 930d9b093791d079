"""Text to a syntax tree, whatever state the text is in.

A simple statement that does not parse is replaced by `BROKEN(a, b)`, naming the variables that it may
assign or mutate. `BROKEN()` also stands for an unknown value: the condition of a broken `if`, the result
of a broken `return`, or what a broken statement stores in `self.name`. IPython syntax is replaced
likewise, but is no problem.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchwise.source.broken import BROKEN
from torchwise.source.document import Document
from torchwise.source.recovery import recover
from torchwise.source.span import Span
from torchwise.source.statements import parse_python, sections

__all__ = ["BROKEN", "Parsed", "SyntaxProblem", "parse"]


@dataclass(frozen=True)
class SyntaxProblem:
    span: Span
    """The whole broken statement, or the header of a block."""
    message: str


@dataclass(frozen=True)
class Parsed:
    tree: ast.Module
    problems: tuple[SyntaxProblem, ...] = ()


def parse(document: Document) -> Parsed:
    """Never raises. Every statement that parses keeps its true position."""
    body: list[ast.stmt] = []
    problems = []
    for section in sections(document):
        text = "\n" * (section.start - 1) + "".join(document.lines[section.start - 1 : section.stop - 1])
        try:
            body += parse_python(text.replace("\r\n", "\n").replace("\r", "\n")).body
        except SyntaxError:
            statements, faults = recover(document, section)
            body += statements
            for line, message in faults:
                end = len(document.line_text(line.last).rstrip())
                problems.append(
                    SyntaxProblem(Span(document.path, line.first, len(line.indent), line.last, end), message)
                )
    return Parsed(ast.Module(body, []), tuple(problems))
