"""Output for people: excerpts with carets, one-line findings, the summary and diffs."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from torchwise.cli.records import Place, Record, display_path
from torchwise.rules.finding import Severity
from torchwise.source.document import Document, split_lines
from torchwise.source.notebook import NotebookDocument

_COLORS = {Severity.ERROR: "1;31", Severity.WARNING: "1;33", Severity.INFORMATION: "1;34", Severity.HINT: "1;36"}
_CAUSE, _BOLD, _FIX = "36", "1", "32"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MAX_WIDTH = 160


def as_concise(records: Sequence[Record], *, color: bool = False) -> str:
    return "".join(f"{_heading(record, color)} {printable(record.message)}\n" for record in records)


def as_full(records: Sequence[Record], *, color: bool = False) -> str:
    lines = []
    for record in records:
        places = [record.place, *(place for place, _ in record.related)]
        gutter = max(len(str(place.line + len(place.excerpt) - 1)) for place in places) + 2
        lines += [_heading(record, color), f"  {printable(record.message)}"]
        lines += _excerpt(record.place, gutter, "^", _COLORS[record.severity] if color else "")
        for place, message in record.related:
            lines.append(f"  {_paint(printable(f'{place}:'), _CAUSE if color else '')} {printable(message)}")
            lines += _excerpt(place, gutter, "-", _CAUSE if color else "")
        for title, safe in record.fixes:
            lines.append(f"  {_paint('fix:' if safe else 'unsafe fix:', _FIX if color else '')} {printable(title)}")
        lines.append("")
    return "".join(f"{line}\n" for line in lines)


def summary(records: Sequence[Record], files: int) -> str:
    if not records:
        return f"No findings in {count(files, 'file')}."
    levels = Counter(record.severity for record in records)
    nouns = {Severity.INFORMATION: "note"}
    found = ", ".join(count(levels[level], nouns.get(level, level.value)) for level in Severity if levels[level])
    text = f"Found {found} in {count(files, 'file')}."
    safe = sum(any(safe for _, safe in record.fixes) for record in records)
    unsafe = sum(bool(record.fixes) for record in records) - safe
    if safe:
        text += f" {safe} can be fixed with --fix."
    if unsafe:
        text += f" {unsafe}{' more' if safe else ''} can be fixed with --fix --unsafe-fixes."
    return text


def diff(before: Document, after: Document) -> str:
    name = display_path(before.path)
    pairs = [(name, before.text, after.text)]
    if isinstance(before, NotebookDocument) and isinstance(after, NotebookDocument):
        cells = zip(before.cells, after.cells, strict=True)
        pairs = [(f"{name}:cell {old.number}", old.source + "\n", new.source + "\n") for old, new in cells]
    return "".join(
        line if line.endswith(("\n", "\r")) else f"{line}\n\\ No newline at end of file\n"
        for label, old, new in pairs
        for line in difflib.unified_diff(split_lines(old), split_lines(new), label, label)
    )


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('x') else 's'}"


def printable(text: str) -> str:
    """Text from the user's files, with nothing in it that a terminal would obey."""
    return _CONTROL.sub(lambda match: {"\t": "    ", "\n": " ", "\f": " "}.get(match[0], "\ufffd"), text)


def _heading(record: Record, color: bool) -> str:
    place = _paint(printable(f"{record.place}:"), _BOLD if color else "")
    label = _paint(f"{record.severity.value} {record.code}", _COLORS[record.severity] if color else "")
    return f"{place} {label} [{record.rule}]"


def _paint(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style else text


def _excerpt(place: Place, gutter: int, mark: str, style: str) -> Iterator[str]:
    for number, text in enumerate(place.excerpt, place.line):
        start = place.column - 1 if number == place.line else len(text) - len(text.lstrip())
        end = place.end_column - 1 if number == place.end_line else len(text)
        if len(text) > _MAX_WIDTH:
            cut = max(start - _MAX_WIDTH // 4, 0)
            lead = "..." if cut else ""
            text = lead + text[cut : cut + _MAX_WIDTH] + ("..." if len(text) > cut + _MAX_WIDTH else "")
            start, end = start - cut + len(lead), end - cut + len(lead)
        yield f"{number:>{gutter}} | {printable(text)}".rstrip()
        if text.strip():
            marks = _paint(mark * max(_width(text[start:end]), 1), style)
            yield f"{'':>{gutter}} | {' ' * _width(text[:start])}{marks}"
    if place.excerpt and place.line + len(place.excerpt) <= place.end_line:
        yield f"{'':>{gutter}} | ..."


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in printable(text)
    )
