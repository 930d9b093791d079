"""Finds the `# %%` cells of a script."""

from __future__ import annotations

import re
import tokenize
from dataclasses import dataclass

_MARKER = re.compile(r"[ \t]*#[ \t]*(%%|<codecell>|<markdowncell>|In\[\d*[ ]?\])")
_MARKDOWN = re.compile(r"\[(markdown|md|raw)\]|<markdowncell>")
# Jupytext comments magics out, so `# %%time` is part of a cell and not the start of one.
_COMMENTED_MAGIC = re.compile(r"[ \t]*#[ \t]*%%[A-Za-z]")
_ESCAPE = re.compile(r"[ \t]*([\w, \t]+=[ \t]*)?(!(?!=)|%%?[A-Za-z])")
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Cell:
    """Lines `start` to `end`, from 1 and inclusive. `start` is the marker's line, if the cell has a marker."""

    start: int
    end: int
    marked: bool = True
    markdown: bool = False


def split_cells(text: str) -> list[Cell]:
    """The cells of `text` in order, or none if it has no marker.

    Code above the first marker is a cell too; comments and blank lines alone are not.
    """
    lines = _LINE_END.split(text.removeprefix("\ufeff"))
    if lines[-1] == "":
        lines.pop()
    starts = [n for n, line in enumerate(lines, 1) if _MARKER.match(line) and not _COMMENTED_MAGIC.match(line)]
    if starts:
        quoted = _lines_inside_strings(lines)
        starts = [n for n in starts if n not in quoted]
    if not starts:
        return []
    ends = [n - 1 for n in starts[1:]] + [len(lines)]
    cells = [
        Cell(start, end, markdown=bool(_MARKDOWN.search(lines[start - 1])))
        for start, end in zip(starts, ends, strict=True)
    ]
    if any(line.strip() and not line.lstrip().startswith("#") for line in lines[: starts[0] - 1]):
        cells.insert(0, Cell(1, starts[0] - 1, marked=False))
    return cells


def _lines_inside_strings(lines: list[str]) -> set[int]:
    """The lines that begin inside a string. Tokenizing resumes on the line after each error."""
    inside: set[int] = set()
    done = 0
    while done < len(lines):
        done = _scan(lines, done, inside)
    return inside


def _scan(lines: list[str], skipped: int, inside: set[int]) -> int:
    """Tokenize from after the first `skipped` lines, and return how many lines have been dealt with."""
    # Indentation is dropped, so that a wrong one is no error; IPython escapes may hold stray quotes.
    feed = ("\n" if _is_escape(line) else line.lstrip().replace("\0", " ") + "\n" for line in lines[skipped:])
    reached = 1
    opened: list[int] = []
    try:
        for token in tokenize.generate_tokens(lambda: next(feed, "")):
            kind = tokenize.tok_name[token.type]
            if kind in ("FSTRING_START", "TSTRING_START"):
                opened.append(token.start[0])
            elif kind in ("STRING", "FSTRING_END", "TSTRING_END"):
                first = token.start[0] if kind == "STRING" else opened.pop()
                inside.update(range(skipped + first + 1, skipped + token.end[0] + 1))
            if not opened:
                reached = token.end[0] + (kind in ("NEWLINE", "NL"))
    except (tokenize.TokenError, SyntaxError, UnicodeError):
        return skipped + reached
    return len(lines)


def _is_escape(line: str) -> bool:
    return bool(_ESCAPE.match(line)) and '"""' not in line and "'''" not in line
