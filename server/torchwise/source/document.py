"""The text of one file as the analysis sees it."""

from __future__ import annotations

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Document:
    path: Path
    text: str

    @cached_property
    def lines(self) -> list[str]:
        """Lines with their endings, split only where Python splits them."""
        return list(io.StringIO(self.text, newline=""))

    def column(self, line: int, offset: int) -> int:
        """Turn one of `ast`'s UTF-8 offsets into a column."""
        text = self.lines[line - 1] if line <= len(self.lines) else ""
        if text.isascii():
            return offset
        return len(text.encode(errors="surrogatepass")[:offset].decode(errors="ignore"))

    def describe_line(self, line: int) -> str:
        """How a message names a line."""
        return f"line {line}"
