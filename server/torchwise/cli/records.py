"""Findings as the command line reports them: with cells resolved and excerpts attached, free of any document."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchwise.rules.finding import Finding, Severity
from torchwise.source.document import Document
from torchwise.source.span import Span

_EXCERPT_LINES = 4


@dataclass(frozen=True)
class Place:
    """Everything counts from 1, and the end column is exclusive."""

    path: Path
    cell: int | None
    line: int
    column: int
    end_line: int
    end_column: int
    excerpt: tuple[str, ...]
    """The first few of its lines."""

    def __str__(self) -> str:
        cell = "" if self.cell is None else f":cell {self.cell}"
        return f"{display_path(self.path)}{cell}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Record:
    code: str
    rule: str
    severity: Severity
    message: str
    place: Place
    related: tuple[tuple[Place, str], ...]
    fixes: tuple[tuple[str, bool], ...]
    """Each one's title, and whether it is safe."""

    @property
    def order(self) -> tuple[Path, int, int, int, str, str]:
        return self.place.path, self.place.cell or 0, self.place.line, self.place.column, self.code, self.message


def to_record(finding: Finding, document_at: Callable[[Path], Document | None]) -> Record:
    def place(span: Span) -> Place:
        document = document_at(span.path) or Document(span.path, "")
        cell, line = document.locate(span.line)
        last = min(span.end_line, span.line + _EXCERPT_LINES - 1, len(document.lines))
        excerpt = tuple(document.line_text(number) for number in range(span.line, last + 1))
        end_line = line + span.end_line - span.line
        return Place(span.path, cell, line, span.column + 1, end_line, span.end_column + 1, excerpt)

    return Record(
        finding.code,
        finding.rule,
        finding.severity,
        finding.message,
        place(finding.span),
        tuple((place(related.span), related.message) for related in finding.related),
        tuple((fix.title, fix.safe) for fix in finding.fixes),
    )


def display_path(path: Path) -> str:
    """Relative to the current folder if it lies below it."""
    here = Path(os.getcwd())
    return str(path.relative_to(here) if here in path.parents else path)
