"""Rewrites text that does not parse into text that does, line for line, and restores the true positions."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from torchwise.source.broken import BROKEN, header_stand_in, statement_stand_in
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.statements import LogicalLine, logical_lines, logical_lines_of_part, parse_python, width

_MAX_BLOCKS = 90
"""Python's tokenizer stops at 100."""
_MAX_STAND_IN_INPUT = 5000
_FOLLOWS = {
    "elif": ("if", "elif"),
    "else": ("if", "elif", "for", "while", "except"),
    "except": ("try", "except"),
    "finally": ("try", "except", "try-else"),
}
_IMPORT = re.compile(r"\n[ \t\f\ufeff]*(?:from[ \t]+\S+[ \t]+)?import\b[ \t]*(\([^()]*\)|(?:\\\n+|[^#\n])*)")

Problem = tuple[LogicalLine, str]


@dataclass
class _Statement:
    line: LogicalLine
    keyword: str
    width: int
    body: list[_Statement] = field(default_factory=list)
    stand_in: str | None = None
    """Written in place of the code."""
    continues: bool = False
    """Whether it must stay with the statement before it, as a later clause or after a decorator."""
    decorates: bool = False
    """Whether only decorators stand between it and the next definition."""

    @property
    def opens_block(self) -> bool:
        return self.keyword not in ("", "@") and (self.line.error is not None or self.line.code.endswith(":"))


class TooBrokenError(Exception):
    """The text is hardly Python, and mending it would take long."""


def recover(document: Document, section: range, max_errors: int) -> tuple[list[ast.stmt], list[Problem]]:
    return _Recovery(document, section, logical_lines(document, section), section, max_errors).run()


def recover_part(document: Document, part: range, max_errors: int) -> tuple[list[ast.stmt], list[Problem]] | None:
    """For the only broken lines of a script. None unless recovering the whole script would give the same."""
    lines = logical_lines_of_part(document, part)
    if lines is None:
        return None
    code = [line for line in lines if line.code]
    if not code or code[-1].keyword == "@":
        return None
    if len(code) > 1 and code[1].indent and not _Statement(code[0], code[0].keyword, 0).opens_block:
        return None  # It may be taken for a stray line of the block above.
    return _Recovery(document, part, lines, range(1, len(document.lines) + 1), max_errors).run()


class _Recovery:
    def __init__(
        self, document: Document, section: range, lines: Iterable[LogicalLine], scope: range, max_errors: int
    ) -> None:
        """`lines` are those of the section, and `scope` is where its imports may stand."""
        self.document = document
        self.section = section
        self.max_errors = max_errors
        self.problems: dict[int, Problem] = {}
        self.lines: list[LogicalLine] = []
        for line in lines:
            self.lines += [line] if line.code else []
            if line.error:
                self._report(line, line.error)
        text = "".join(["\n", *document.lines[scope.start - 1 : scope.stop - 1]]).replace("\r", "\n")
        self.imported = {name for names in _IMPORT.findall(text) for name in re.findall(r"\w+", names)}
        self.output = [""] * len(section)
        self.shifts: dict[int, int] = {}
        """By line: the bytes that re-indenting took away."""
        self.invented: dict[int, LogicalLine] = {}
        """By line: where the output holds code that the user did not write."""

    def run(self) -> tuple[list[ast.stmt], list[Problem]]:
        top = self._nest()
        self._write_block(top, None, "")
        try:
            body = self._parse(self.section.start, self.section.stop)
        except SyntaxError:
            body = self._parse_apart([statement.line for statement in top if not statement.continues])
        self._restore_positions(body)
        return body, [self.problems[first] for first in sorted(self.problems)]

    def _report(self, line: LogicalLine, message: str) -> None:
        self.problems.setdefault(line.first, (line, line.error or message))
        if len(self.problems) > self.max_errors:
            raise TooBrokenError

    def _nest(self) -> list[_Statement]:
        """A line belongs to the innermost open header that is indented less than it."""
        top: list[_Statement] = []
        headers: list[_Statement] = []
        for index, line in enumerate(self.lines):
            statement = _Statement(line, "" if line.magic else line.keyword, width(line.indent))
            if not statement.opens_block and index + 1 < len(self.lines):
                # One line left of its block does not end the block if the next line carries it on.
                following = width(self.lines[index + 1].indent)
                if following > statement.width and any(h.body and h.body[0].width == following for h in headers):
                    statement.width = following
            while headers and headers[-1].width >= statement.width:
                headers.pop()
            (headers[-1].body if headers else top).append(statement)
            if statement.opens_block and len(headers) >= _MAX_BLOCKS:
                statement.keyword, line.error = "", "too many levels of indentation"
            if statement.opens_block:
                headers.append(statement)
        return top

    def _write_block(self, block: Sequence[_Statement], header: _Statement | None, outer: str) -> None:
        indent = ""
        if header and block:
            own = block[0].line.indent
            indent = (
                own if own.startswith(outer) and width(own) > width(outer) and not own.strip(" \t") else outer + " "
            )
        for statement, after in reversed(list(pairwise(block))):
            statement.decorates = after.keyword in ("def", "class") or (after.keyword == "@" and after.decorates)
        for index in range(len(block)):
            self._judge(block, index, header)
        expected = width(block[0].line.indent) if block and (header or self._is_indented_cell()) else 0
        for statement in block:
            line = statement.line
            if width(line.indent) != expected and not line.magic:
                self._report(line, "the indentation does not match the block")
            self._write(statement, indent)
            self._write_block(statement.body, statement, indent)

    def _is_indented_cell(self) -> bool:
        """IPython takes away an indent that the whole cell shares."""
        lines = self.document.lines[self.section.start - 1 : self.section.stop - 1]
        return isinstance(self.document, NotebookDocument) and all(line[:1].isspace() for line in lines if line)

    def _judge(self, block: Sequence[_Statement], index: int, header: _Statement | None) -> None:
        """Give the statement a stand-in if it is broken or out of place."""
        statement = block[index]
        line, keyword = statement.line, statement.keyword
        previous = block[index - 1].keyword if index else ""
        following = block[index + 1].keyword if index + 1 < len(block) else ""
        in_match = header is not None and header.keyword == "match"
        fault = line.error
        if in_match != (keyword == "case"):
            keyword, fault = "case" if in_match else "if", "invalid syntax"
        elif keyword in _FOLLOWS and previous not in _FOLLOWS[keyword]:
            keyword, fault = "if", f"`{keyword}` does not follow a block that it can belong to"
        elif keyword == "try" and following not in ("except", "finally"):
            keyword, fault = "if", "expected `except` or `finally`"
        elif keyword == "match" and not statement.body:
            keyword, fault = "", "expected an indented block"
        elif keyword == "@" and not statement.decorates:
            keyword, fault = "", "a decorator needs a function or class after it"
        statement.continues = keyword in _FOLLOWS or previous == "@"
        code = (line.magic or line.code)[:_MAX_STAND_IN_INPUT]
        if fault:
            self._report(line, fault)
        if not keyword and (fault or line.magic):
            statement.stand_in = statement_stand_in(code, self.imported)
        elif fault and keyword == "@":
            statement.stand_in = f"@{BROKEN}()"
        elif fault:
            always = statement.keyword == "try" and keyword == "if"
            statement.stand_in = "if True:" if always else header_stand_in(code, keyword)
        statement.keyword = "try-else" if (previous, keyword) == ("except", "else") else keyword

    def _write(self, statement: _Statement, indent: str) -> None:
        line = statement.line
        code = statement.stand_in or line.code
        if statement.stand_in:
            self.invented[line.first] = line
        elif indent != line.indent:
            self.shifts[line.first] = len(line.indent.encode()) - len(indent)
        if code.endswith(":") and not statement.body:
            self._report(line, "expected an indented block")
            # Not `pass`: a caller must not conclude that a function being written returns None.
            code += f" return {BROKEN}()" if statement.keyword == "def" else " pass"
            self.invented[line.first + code.count("\n")] = line
        start = line.first - self.section.start
        written = (indent + code).split("\n")
        self.output[start : start + len(written)] = written

    def _parse(self, first: int, stop: int) -> list[ast.stmt]:
        lines = self.output[first - self.section.start : stop - self.section.start]
        return parse_python("\n" * (first - 1) + "\n".join(lines) + "\n").body

    def _parse_apart(self, starts: Sequence[LogicalLine]) -> list[ast.stmt]:
        """For a fault that no single line shows, such as an endless `elif` chain: lose that top-level statement."""
        body = []
        for line, stop in zip(starts, [*(line.first for line in starts[1:]), self.section.stop], strict=True):
            try:
                body += self._parse(line.first, stop)
            except SyntaxError as error:
                self._report(line, error.msg)
                inside = (other for other in self.lines if line.first <= other.first < stop)
                names = {match[1] for other in inside if (match := re.match(r"(\w+) = ", other.code))}
                self.output[line.first - self.section.start] = statement_stand_in(f"{', '.join(sorted(names))} =", ())
                self.invented[line.first] = line
                body += self._parse(line.first, line.first + 1)
        return body

    def _restore_positions(self, body: Sequence[ast.stmt]) -> None:
        touched = sorted({*self.shifts, *self.invented})
        pending: list[ast.AST] = list(body)
        while pending:
            node = pending.pop()
            if isinstance(node, ast.stmt):
                first = min([node.lineno, *(item.lineno for item in getattr(node, "decorator_list", ()))])
                nearest = bisect_left(touched, first)
                if nearest == len(touched) or touched[nearest] > (node.end_lineno or first):
                    continue
            pending.extend(ast.iter_child_nodes(node))
            for line_field, column_field in (("lineno", "col_offset"), ("end_lineno", "end_col_offset")):
                if (number := getattr(node, line_field, None)) is not None:
                    setattr(node, column_field, self._true_offset(number, getattr(node, column_field)))

    def _true_offset(self, number: int, offset: int) -> int:
        offset += self.shifts.get(number, 0)
        if number not in self.invented:
            return offset
        return min(offset, len(self.document.line_text(number).encode(errors="surrogatepass")))
