"""Between code points and the units that the client counts in."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

from lsprotocol import types

from torchwise.source.document import Document


@dataclass(frozen=True)
class Positions:
    encoding: str = "utf-16"

    def to_client(self, text: str, column: int) -> int:
        return self._units(text[:column])

    def from_client(self, text: str, units: int) -> int:
        """Beyond the line is its end; inside a character is its start."""
        if text.isascii():
            return min(units, len(text))
        for column, char in enumerate(text):
            units -= self._units(char)
            if units < 0:
                return column
        return len(text)

    def offset(self, document: Document, position: types.Position) -> int:
        line = position.line + 1
        return document.offset(line, self.from_client(document.line_text(line), position.character))

    def at_offset(self, document: Document, offset: int) -> types.Position:
        index = bisect_right(document.line_offsets, offset) - 1
        if index == len(document.lines) and index and not document.text.endswith(("\n", "\r")):
            index -= 1
        column = offset - document.line_offsets[index]
        return types.Position(index, self.to_client(document.line_text(index + 1), column))

    def _units(self, text: str) -> int:
        if text.isascii() or self.encoding == "utf-32":
            return len(text)
        if self.encoding == "utf-8":
            return len(text.encode("utf-8", "surrogatepass"))
        return len(text.encode("utf-16-le", "surrogatepass")) // 2
