"""Positions relative to their definition, so that a cached result survives edits elsewhere in the file."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from torchwise.project.module import ModuleFile
from torchwise.project.project import Project
from torchwise.project.reads import Reads
from torchwise.source.span import Span


class Anchor(NamedTuple):
    path: Path
    unit: Hashable
    line: int
    column: int
    end_line: int
    end_column: int

    @staticmethod
    def of(span: Span, reads: Reads) -> Anchor:
        """Also makes the result that is being built depend on the text there."""
        file = reads.project.module(span.path)
        reads.unit(file, span.line)
        return Anchor.at(span, file)

    @staticmethod
    def at(span: Span, file: ModuleFile) -> Anchor:
        unit = file.unit_at(span.line)
        return Anchor(
            span.path, unit.key, span.line - unit.line, span.column, span.end_line - unit.line, span.end_column
        )

    def span(self, project: Project) -> Span:
        return self.within(project.module(self.path))

    def within(self, file: ModuleFile) -> Span:
        first = file.by_key[self.unit].line
        return Span(self.path, first + self.line, self.column, first + self.end_line, self.end_column)


def name_span(file: ModuleFile, node: ast.AST) -> Span:
    """Only the name: an attribute without its owner, a parameter without its annotation."""
    span = file.span(node)
    if isinstance(node, ast.Attribute):
        return span._replace(line=span.end_line, column=span.end_column - len(node.attr))
    if isinstance(node, ast.arg):
        return span._replace(end_line=span.line, end_column=span.column + len(node.arg))
    return span
