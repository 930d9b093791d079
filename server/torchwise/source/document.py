"""The text of one file as the analysis sees it."""

from __future__ import annotations

import io
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path


def split_lines(text: str) -> list[str]:
    """Lines with their endings, split only where Python splits them: not at a form feed or U+2028."""
    return list(io.StringIO(text, newline=""))


@dataclass(frozen=True)
class Document:
    path: Path
    text: str

    @cached_property
    def lines(self) -> list[str]:
        """Lines with their endings, split only where Python splits them."""
        return split_lines(self.text)

    @cached_property
    def line_offsets(self) -> list[int]:
        """Where each line starts in the text, and then the text's length."""
        return [0, *accumulate(map(len, self.lines))]

    def line_text(self, line: int) -> str:
        """A line without its ending. Empty beyond the file."""
        return self.lines[line - 1].rstrip("\r\n") if 1 <= line <= len(self.lines) else ""

    def offset(self, line: int, column: int) -> int:
        """The index into the text. A position beyond its line or the file is the end of that."""
        if line > len(self.lines):
            return len(self.text)
        return self.line_offsets[line - 1] + min(column, len(self.line_text(line)))

    def column(self, line: int, offset: int) -> int:
        """Turn one of `ast`'s UTF-8 offsets into a column."""
        text = self.lines[line - 1] if line <= len(self.lines) else ""
        if text.isascii():
            return offset
        if line not in self._character_ends:
            self._character_ends[line] = list(accumulate(len(char.encode(errors="surrogatepass")) for char in text))
        return bisect_right(self._character_ends[line], offset)

    @cached_property
    def _character_ends(self) -> dict[int, list[int]]:
        """By line, in UTF-8. Kept, as a long line is asked about once for each of its nodes."""
        return {}

    def locate(self, line: int) -> tuple[int | None, int]:
        """The notebook cell that holds a line, if any, and the line's number as the user sees it."""
        return None, line

    def describe_line(self, line: int) -> str:
        """How a message names a line."""
        return f"line {line}"
