"""Positions relative to their definition, so that a cached result survives edits elsewhere in the file."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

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
        unit = file.unit_at(span.line)
        reads.unit(file, span.line)
        return Anchor(
            span.path, unit.key, span.line - unit.line, span.column, span.end_line - unit.line, span.end_column
        )

    def span(self, project: Project) -> Span:
        first = project.module(self.path).by_key[self.unit].line
        return Span(self.path, first + self.line, self.column, first + self.end_line, self.end_column)
