"""`# torchwise: ignore[...]` comments, and the lines that each one covers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from torchwise.source.document import Document
from torchwise.source.span import Span
from torchwise.source.statements import LogicalLine, logical_lines_at

_DIRECTIVE = re.compile(r"#\s*torchwise\s*:\s*ignore(?![\w-])(?:\s*\[(?P<rules>[^\]#]*)(?P<closed>\])?)?")
_WORD = re.compile(r"[^\s,]+")


@dataclass(frozen=True)
class Suppression:
    span: Span
    rules: tuple[tuple[str, Span], ...] | None
    """None for a bare `ignore`, which silences every rule. Empty if the brackets are empty or not closed."""
    lines: range
    """The statement or block header that holds the comment, or follows it if the comment stands alone."""


def suppressions(document: Document) -> list[Suppression]:
    if not _DIRECTIVE.search(document.text):
        return []
    numbers = [number for number, text in enumerate(document.lines, 1) if "torchwise" in text]
    found: list[Suppression] = []
    covered = range(0)
    for logical in reversed(list(logical_lines_at(document, numbers))):
        if logical.code:
            covered = range(logical.first, logical.last + 1)
        elif not logical.comments:
            covered = range(0)
        found += _directives(document, logical, covered)
    return sorted(found, key=lambda suppression: suppression.span)


def suppression_edit(document: Document, line: int, rule: str) -> tuple[Span, str] | None:
    """What to insert, and where, so that `rule` is silenced on `line`."""
    for existing in suppressions(document):
        if line in existing.lines and existing.rules:
            last = existing.rules[-1][1]
            return last._replace(column=last.end_column), f", {rule}"
    for logical in logical_lines_at(document, [line]):
        if logical.first <= line <= logical.last:
            # A comment cannot follow a backslash or sit inside a string.
            target = next((end for end in logical.line_ends if end >= line), logical.last)
            text = document.line_text(target)
            span = Span(document.path, target, len(text.rstrip()), target, len(text))
            return span, f"  # torchwise: ignore[{rule}]"
    return None


def _directives(document: Document, logical: LogicalLine, covered: range) -> Iterator[Suppression]:
    for line, column in logical.comments:
        text = document.line_text(line)
        for match in _DIRECTIVE.finditer(text, column):
            rules = None
            if match["rules"] is not None:
                words = _WORD.finditer(text, *match.span("rules")) if match["closed"] else ()
                rules = tuple((word[0], Span(document.path, line, word.start(), line, word.end())) for word in words)
            yield Suppression(Span(document.path, line, match.start(), line, match.end()), rules, covered)
