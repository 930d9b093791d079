"""Splits text into logical lines, even where a bracket or a string is left open.

`tokenize` gives up at the first of those, or reads the rest of the file as one statement.
"""

from __future__ import annotations

import ast
import re
import warnings
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from torchwise.source import magics
from torchwise.source.document import Document
from torchwise.source.limits import TOO_DEEP
from torchwise.source.notebook import NotebookDocument

_MAX_BRACKETS = 200
"""Where Python's tokenizer stops."""
_BLANK_LINES_PER_CHARACTER = 20
"""Parsing that many costs as much as renumbering the nodes of one character of code."""
_HEADER = re.compile(r"(?:async[ \t]+(?=def|for|with))?(if|elif|else|for|while|try|except|finally|with|def|class)\b")
_SOFT_HEADER = re.compile(r"(match|case)\b.*:\Z", re.DOTALL)
_INDENTING = " \t\f\ufeff"
_TOKEN = re.compile(r"""\#|\"\"\"|'''|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|["'()\[\]{}]""")
_STRING_END = {quote: re.compile(rf"(?:\\.|[^\\])*?{quote}") for quote in ('"""', "'''", '"', "'")}
_ONLY_A_STATEMENT = re.compile(
    r"\s*(?:def|class|return|import|while|try|except|finally|with|elif|raise|del|pass|break|continue|assert)\b(?!\s*[=,])"
)
_ASSIGNMENT = re.compile(r"\s*[\w.]+(?:\[.*\])? [-+*/]?= .*[^,\s]\s*$")
_DEFINITION_END = re.compile(r"\s*(?:def\b|class\b|async\b|\)).*:\s*$")
_CONTEXT = {
    "elif": "if 0:0\n{}",
    "else": "if 0:0\n{}",
    "except": "try:0\n{}",
    "finally": "try:0\n{}",
    "try": "{}\nfinally:0",
    "match": "{}\n case 0:0",
    "case": "match 0:\n {}",
    "@": "{}\ndef f():0",
}
"""What a line needs around it to parse alone."""


@dataclass
class LogicalLine:
    """A simple statement, a block's header, or a line with no code."""

    first: int
    last: int
    indent: str
    code: str = ""
    """After the indent, with `\\n` between its lines and without comments."""
    comments: list[tuple[int, int]] = field(default_factory=list)
    """The line and column of each."""
    line_ends: list[int] = field(default_factory=list)
    """The lines that a comment could be added to."""
    error: str | None = None
    magic: str | None = None
    """For IPython syntax, the Python that stands in for it."""

    @property
    def keyword(self) -> str:
        return keyword_of(self.code)


def keyword_of(code: str) -> str:
    """The keyword of a compound statement's clause, `@` for a decorator, else nothing."""
    match = _HEADER.match(code) or _SOFT_HEADER.match(code)
    if match:
        return match[1]
    if code.startswith("case") and ":" in code and syntax_error(code) and not syntax_error(code, "case"):
        return "case"
    return "@" if code.startswith("@") else ""


def parse_python(text: str) -> ast.Module:
    """`ast.parse`, without warnings about the user's code and with `SyntaxError` as its only failure."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (RecursionError, MemoryError) as error:
        raise SyntaxError(TOO_DEEP) from error
    except ValueError as error:
        raise SyntaxError("invalid character") from error


def parse_lines(document: Document, section: range) -> ast.Module:
    """As `parse_python`, with the lines numbered as in the document."""
    above = section.start - 1
    text = "".join(document.lines[above : section.stop - 1]).replace("\r\n", "\n").replace("\r", "\n")
    if above > len(text) * _BLANK_LINES_PER_CHARACTER:
        return ast.increment_lineno(parse_python(text), above)
    return parse_python("\n" * above + text)


@lru_cache(maxsize=1 << 15)
def syntax_error(code: str, keyword: str = "") -> str | None:
    """Why one logical line does not parse. Cached, since few lines change between keystrokes."""
    body = "0" if keyword not in ("", "@", "match") and code.endswith(":") else ""
    try:
        parse_python(_CONTEXT.get(keyword, "{}").format(code + body))
    except SyntaxError as error:
        return re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg).rstrip(".?")
    return None


def sections(document: Document) -> list[range]:
    """The runs of lines that parse apart from each other: a notebook's cells, or the whole file."""
    if isinstance(document, NotebookDocument):
        return [range(cell.first_line, cell.last_line + 1) for cell in document.cells]
    return [range(1, len(document.lines) + 1)]


def logical_lines(document: Document, section: range | None = None) -> Iterator[LogicalLine]:
    for lines in sections(document) if section is None else [section]:
        if isinstance(document, NotebookDocument):
            yield LogicalLine(lines.start - 1, lines.start - 1, "")
        yield from _Splitter(document, lines).split(lines)


def logical_lines_at(document: Document, numbers: Sequence[int]) -> Iterator[LogicalLine]:
    """Those that hold these lines, which ascend, each with those below it up to one with code. Others may come too.

    Most of the text is not split, which is far quicker.
    """
    for lines in sections(document):
        if wanted := numbers[bisect_left(numbers, lines.start) : bisect_left(numbers, lines.stop)]:
            if isinstance(document, NotebookDocument):
                yield LogicalLine(lines.start - 1, lines.start - 1, "")
            yield from _Splitter(document, lines).split_at(wanted)


def logical_lines_of_part(document: Document, part: range) -> list[LogicalLine] | None:
    """Of a script that is valid above the part. None if a statement or a string may reach across its ends."""
    splitter = _Splitter(document, range(1, len(document.lines) + 1))
    has_lone_backslash = any(line.strip() == "\\" for line in document.lines)  # Its indent is the next line's.
    is_open = splitter.unpaired or has_lone_backslash or document.line_text(part.stop - 1).endswith("\\")
    found = [] if is_open else list(splitter.split(part))
    return found if found and found[-1].last == part.stop - 1 else None


@dataclass
class _Row:
    """Physical lines up to a line end that lies outside any string."""

    first: int
    last: int
    code: str
    comment: int | None
    depth: int
    """Brackets opened minus brackets closed."""


class _Splitter:
    def __init__(self, document: Document, section: range) -> None:
        self.section = section
        self.notebook = isinstance(document, NotebookDocument)
        texts = [line.rstrip("\r\n") for line in document.lines[section.start - 1 : section.stop - 1]]
        self.lines = dict(zip(section, texts, strict=True))
        text = "\n".join(texts)
        self.unpaired = {quote for quote in ('"""', "'''") if text.count(quote) % 2}
        self.rows: dict[int, _Row] = {}

    def split(self, part: range) -> Iterator[LogicalLine]:
        """The logical lines that start in a part of the section."""
        number = part.start
        while number in part:
            logical = self._at(number)
            yield logical
            number = logical.last + 1

    def split_at(self, numbers: Iterable[int]) -> Iterator[LogicalLine]:
        start = self.section.start
        for number in numbers:
            if number >= start:
                for logical in self.split(range(self._last_sure_start(start, number), self.section.stop)):
                    yield logical
                    start = logical.last + 1
                    if start > number and logical.code:
                        break

    def _last_sure_start(self, start: int, last: int) -> int:
        """Between a logical line's start and a later line: the last that starts one, whatever brackets are open."""
        number, is_continued = start, False
        while number <= last and not self.unpaired:
            text = self.lines[number]
            if not is_continued and _ONLY_A_STATEMENT.match(text):
                start = number
            if text.endswith("\\") or '"""' in text or "'''" in text or "%%" in text:  # It may take in later lines.
                if magics.stand_in(text.lstrip(_INDENTING), notebook=self.notebook) is not None:
                    break
                row = self._row(number)
                number, is_continued = row.last, row.code.endswith("\\")
            elif text.strip():
                is_continued = False
            number += 1
        return start

    def _at(self, first: int) -> LogicalLine:
        text = self.lines[first]
        indent = _indent(text)
        rest = text[len(indent) :]
        if not rest.strip() or rest.startswith("#"):
            return LogicalLine(first, first, indent, comments=[(first, len(indent))] if rest.strip() else [])
        if not magics.is_escape(rest):
            rows, closed = self._rows_from(first)
            if closed and (logical := self._join(rows, indent)).error is None:
                return logical
            if magics.stand_in(rest, notebook=self.notebook) is None:
                return self._join(self._broken_extent(rows, closed, indent), indent)
        return self._magic(first, indent, rest)

    def _magic(self, first: int, indent: str, rest: str) -> LogicalLine:
        if timed := magics.TIMED.match(rest):
            # The statement keeps its columns, behind a `pass` as wide as the magic.
            self.lines[first] = indent + "pass;".ljust(timed.end()) + rest[timed.end() :]
            self.rows.pop(first, None)
            logical = self._join(self._rows_from(first)[0], indent)
            if logical.error is None:
                return logical
        last = first
        if magics.is_foreign_cell(rest):
            while last + 1 in self.section and (self.notebook or not magics.CELL_MARKER.match(self.lines[last + 1])):
                last += 1
        while self.lines[last].endswith("\\") and last + 1 in self.section:
            last += 1
        return LogicalLine(first, last, indent, rest, magic=magics.stand_in(rest, notebook=self.notebook))

    def _join(self, rows: list[_Row], indent: str) -> LogicalLine:
        code = "\n".join(row.code for row in rows)[len(indent) :].rstrip()
        comments = [(row.last, row.comment) for row in rows if row.comment is not None]
        ends = [row.last for row in rows if not row.code.endswith("\\")]
        error = syntax_error(code, keyword_of(code))
        return LogicalLine(rows[0].first, rows[-1].last, indent, code, comments, ends, error)

    def _rows_from(self, first: int) -> tuple[list[_Row], bool]:
        """The rows that Python would join, short of one that can only start a statement; and whether they close."""
        rows = [self._row(first)]
        depth = rows[0].depth
        while depth > 0 or rows[-1].code.endswith("\\"):
            following = rows[-1].last + 1
            if following not in self.section or depth > _MAX_BRACKETS:
                return rows, False
            if depth > 0 and _ONLY_A_STATEMENT.match(self.lines[following]):
                return rows, False
            rows.append(self._row(following))
            depth += rows[-1].depth
        return rows, True

    def _broken_extent(self, rows: list[_Row], closed: bool, indent: str) -> list[_Row]:
        """Brackets cannot be trusted in a broken statement, so its layout says where it ends."""
        header = keyword_of(rows[0].code.strip()) not in ("", "@")
        kept = 1
        for index, row in enumerate(rows[1:], 1):
            code, previous = row.code.strip(), rows[kept - 1].code.rstrip()
            if not code:
                continue
            is_continued = previous.endswith("\\") and code.endswith("\\")
            if not is_continued and not code.startswith((")", "]", "}")):
                listed = closed and previous.endswith((",", "(", "[", "{")) and not _ASSIGNMENT.match(code)
                if width(_indent(row.code)) <= width(indent) and not listed:
                    break
                if not closed and (_ASSIGNMENT.match(code) or (header and _starts_body(previous, code, row.depth))):
                    break
            kept = index + 1
        return rows[:kept]

    def _row(self, first: int) -> _Row:
        if first not in self.rows:
            self.rows[first] = self._scan(first)
        return self.rows[first]

    def _scan(self, first: int) -> _Row:
        number, position, depth, comment = first, 0, 0, None
        while match := _TOKEN.search(self.lines[number], position):
            token, position = match[0], match.end()
            if token == "#":
                comment = match.start()
                break
            if token in _STRING_END:
                number, position = self._string_end(token, number, position)
            elif len(token) == 1:
                depth += 1 if token in "([{" else -1
        last = self.lines[number] if comment is None else self.lines[number][:comment].rstrip(" \t\\")
        return _Row(first, number, "\n".join([*(self.lines[n] for n in range(first, number)), last]), comment, depth)

    def _string_end(self, quote: str, first: int, position: int) -> tuple[int, int]:
        """A string that is never closed ends with its first line."""
        for number in range(first, self.section.stop):
            text = self.lines[number]
            if match := _STRING_END[quote].match(text, position):
                if number > first and quote in self.unpaired and self._opens_string(number, match.end()):
                    self.unpaired.remove(quote)
                    break
                return number, match.end()
            if len(quote) == 1 and not text.endswith("\\"):
                break
            position = 0
        return first, len(self.lines[first])

    def _opens_string(self, number: int, end: int) -> bool:
        """Whether the triple quote that ends here looks like the start of a later string."""
        before, after = self.lines[number][: end - 3].rstrip("rbfRBF"), self.lines[number][end:]
        if after[:1].isalnum() or before.endswith(("= ", "(")):
            return True
        return not before.strip() and _DEFINITION_END.match(self.lines[number - 1]) is not None


def width(indent: str) -> int:
    return len(indent.rpartition("\f")[2].replace("\ufeff", "").expandtabs(8))


def _indent(text: str) -> str:
    return text[: len(text) - len(text.lstrip(_INDENTING))]


def _starts_body(previous: str, code: str, depth: int) -> bool:
    if previous.endswith(":"):
        return True
    return not code.endswith(",") and (depth > 0 or syntax_error(code, keyword_of(code)) is None)
