"""Parses again only the top-level statements that an edit changed or moved.

The old tree is never modified, as another thread may be reading it. Moving nodes in Python would also cost more
than parsing them.
"""

from __future__ import annotations

import ast
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from torchwise.source.document import Document
from torchwise.source.shifts import Shift
from torchwise.source.statements import parse_lines

_LINES_AT_ONCE = 400
"""No other thread runs during a parse, and so no request is answered."""


class Change(NamedTuple):
    """Where a version differs from the last valid one."""

    lines: range
    """Of the new version. They hold whole top-level statements, if they parse."""
    replaced: range
    """The indices of the old top-level statements that stood there."""
    shift: int
    """How many lines it added."""


@dataclass
class Valid:
    """A version of a script that parsed as it stood."""

    document: Document
    tree: ast.Module
    _moved: dict[tuple[int, int], list[ast.stmt]] = field(default_factory=dict)
    """What was last parsed again below a change. It serves for as long as a new line is half typed."""

    def change_in(self, document: Document) -> Change:
        body, ends = self.tree.body, self._ends()
        same, last_changed, shift = Shift.between(self.document.lines, document.lines)
        # Indented lines after a statement join it, so the last one above the change is parsed too.
        first = bisect_left(ends, same + 1)
        if first and (first == len(body) or body[first].lineno > same):
            first -= 1
        while first and not self._starts_afresh(first):
            first -= 1
        stop = min(max(bisect_left(ends, last_changed), first) + 1, len(body))
        while stop < len(body) and not self._starts_afresh(stop):
            stop += 1
        end = ends[stop - 1] + shift if stop < len(body) else len(document.lines)
        return Change(range(ends[first - 1] + 1 if first else 1, end + 1), range(first, stop), shift)

    def around(self, change: Change, statements: list[ast.stmt], document: Document) -> ast.Module:
        """The new version's tree, given the statements on the changed lines."""
        body, (_, replaced, shift) = self.tree.body, change
        if shift and (replaced.stop, shift) not in self._moved:
            self._moved = {(replaced.stop, shift): self._parse_below(change, document)}
        below = self._moved[replaced.stop, shift] if shift else body[replaced.stop :]
        return ast.Module([*body[: replaced.start], *statements, *below], [])

    def _parse_below(self, change: Change, document: Document) -> list[ast.stmt]:
        found: list[ast.stmt] = []
        start, ends = change.lines.stop, self._ends()
        for index in range(change.replaced.stop + 1, len(ends)):
            stop = ends[index - 1] + change.shift + 1
            if stop - start >= _LINES_AT_ONCE and self._starts_afresh(index):
                found += parse_lines(document, range(start, stop)).body
                start = stop
        return found + parse_lines(document, range(start, len(document.lines) + 1)).body

    def _ends(self) -> list[int]:
        return [statement.end_lineno or statement.lineno for statement in self.tree.body]

    def _starts_afresh(self, index: int) -> bool:
        """Whether the statement at `index` shares no logical line with the one before."""
        previous, statement = self.tree.body[index - 1 : index + 1]
        end = previous.end_lineno or previous.lineno
        return statement.lineno > end and not self.document.line_text(end).endswith("\\")
