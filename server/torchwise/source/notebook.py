"""A notebook as one joined document, and the mapping between its lines and the cells."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torchwise.source.document import Document, split_lines

_MARKER = "# %%\n"


def _ending(source: str) -> str:
    return "\r" if source.endswith("\r") else "\r\n" if "\r\n" in source else "\n"


@dataclass(frozen=True)
class NotebookCell:
    number: int
    """From 1, counting Markdown cells too."""
    source: str
    first_line: int
    last_line: int
    """Both in the joined text, and inclusive."""
    offset: int
    """Where `source` starts in the joined text."""


@dataclass(frozen=True)
class NotebookDocument(Document):
    """Each code cell follows a `# %%` line and gains a final line break."""

    cells: tuple[NotebookCell, ...]

    @classmethod
    def join(cls, path: Path, sources: Iterable[tuple[int, str]]) -> NotebookDocument:
        """`sources` are the Python cells, each with its number."""
        cells, parts = [], []
        line = offset = 0
        for number, source in sources:
            part = _MARKER + source + _ending(source)
            count = len(split_lines(part))
            cells.append(NotebookCell(number, source, line + 2, line + count, offset + len(_MARKER)))
            parts.append(part)
            line += count
            offset += len(part)
        return cls(path, "".join(parts), tuple(cells))

    def cell_at(self, line: int) -> NotebookCell:
        return self.cells[max(bisect_right(self.cells, line + 1, key=lambda cell: cell.first_line) - 1, 0)]

    def locate(self, line: int) -> tuple[int | None, int]:
        if not self.cells:
            return None, line
        cell = self.cell_at(line)
        return cell.number, min(max(line, cell.first_line), cell.last_line) - cell.first_line + 1

    def describe_line(self, line: int) -> str:
        cell, local = self.locate(line)
        return f"cell {cell}, line {local}"

    def cell_edit(self, start: int, end: int, text: str) -> tuple[NotebookCell, int, int, str] | None:
        """Turn a replacement between two offsets of the joined text into one within a cell's source.

        None if it reaches across cells.
        """
        if not self.cells:
            return None
        cell = self.cells[max(bisect_right(self.cells, start, key=lambda cell: cell.offset - 1) - 1, 0)]
        if start == end == 0:
            return cell, 0, 0, text
        start, end, size = start - cell.offset, end - cell.offset, len(cell.source)
        if start < 0 or end > size + len(_ending(cell.source)):
            return None
        if end > size:  # It takes in the line break that joining added.
            kept = text.removesuffix("\n").removesuffix("\r")
            text = (text[len(kept) :] or "\n") + kept if start == end and text else kept
        return cell, min(start, size), min(end, size), text
