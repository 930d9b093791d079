"""Edits that add, move, remove or indent whole statements."""

from __future__ import annotations

from torchwise.engine.place import Place
from torchwise.rules import edits, syntax
from torchwise.rules.edits import Edits
from torchwise.rules.finding import Edit
from torchwise.source.span import Span


def indentation(statement: Place) -> str | None:
    """`None` if the statement does not start its line."""
    span = statement.span
    before = statement.file.document.lines[span.line - 1][: span.column]
    return None if before.strip() else before


def indent_step(statement: Place) -> str:
    """One more level, in the style of the statement's own line or else of the file's first block."""
    own = indentation(statement)
    lines = [own] if own else (line for line in statement.file.document.lines if line[:1] in " \t" and line.strip())
    return "\t" if next(iter(lines), "").startswith("\t") else "    "


def _stands_alone(statement: Place) -> bool:
    span = statement.span
    rest = statement.file.document.lines[span.end_line - 1][span.end_column :].strip()
    return indentation(statement) is not None and (not rest or rest.startswith("#"))


def _end_of_line(statement: Place) -> Span:
    end = edits.end(statement)
    column = len(statement.file.document.lines[end.line - 1].rstrip("\r\n"))
    return end._replace(column=column, end_column=column)


def insert_before(statement: Place, line: str) -> Edits | None:
    indent = indentation(statement)
    return None if indent is None else [Edit(edits.start(statement), f"{line}\n{indent}")]


def insert_after(statement: Place, line: str) -> Edits | None:
    if not _stands_alone(statement):
        return None
    return [Edit(_end_of_line(statement), f"\n{indentation(statement)}{line}")]


def enclose(statement: Place, header: str) -> Edits | None:
    """Put a simple statement under a header, such as that of `with` or `if`."""
    indent, span = indentation(statement), statement.span
    if indent is None or (span.line != span.end_line and ('"""' in statement.text or "'''" in statement.text)):
        return None
    step = indent_step(statement)
    later = [Edit(Span(span.path, line, 0, line, 0), step) for line in range(span.line + 1, span.end_line + 1)]
    return [Edit(edits.start(statement), f"{header}\n{indent}{step}"), *later]


def remove(statement: Place) -> Edits | None:
    span = statement.span
    if not _stands_alone(statement) or len(statement.block) < 2 or span.line == 1:
        return None
    column = len(statement.file.document.lines[span.line - 2].rstrip("\r\n"))
    return [Edit(_end_of_line(statement)._replace(line=span.line - 1, column=column), "")]


def move(statement: Place, anchor: Place, after: bool) -> Edits | None:
    """Move a one-line statement, with its comment, next to another of the same function."""
    span, removal = statement.span, remove(statement)
    if removal is None or span.line != span.end_line or not syntax.share_scope(statement, anchor):
        return None
    line = statement.file.document.lines[span.line - 1].strip()
    insertion = insert_after(anchor, line) if after else insert_before(anchor, line)
    return insertion and [*removal, *insertion]
