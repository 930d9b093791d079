"""Names the objects in a training loop's statements, and adds, moves and removes such statements."""

from __future__ import annotations

import ast

from torchwise.engine.place import Place
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits
from torchwise.rules.edits import Edits
from torchwise.rules.finding import Edit
from torchwise.rules.training.timeline import Act
from torchwise.source.span import Span


def called_name(call: Place) -> str:
    function = getattr(call.node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def receiver_text(call: Place) -> str | None:
    function = getattr(call.node, "func", None)
    return dotted_name(function.value) if isinstance(function, ast.Attribute) else None


def optimizer_text(step: Act) -> str | None:
    if step.scaler is None:
        return receiver_text(step.at)
    given = edits.argument(step.at, 0, "optimizer")
    return dotted_name(given.node) if given and isinstance(given.node, ast.expr) else None


def named(text: str | None, otherwise: str) -> str:
    return f"`{text}`" if text else otherwise


def share_scope(first: Place, second: Place) -> bool:
    """Whether a name means the same in both places."""
    return first.file is second.file and edits.function_around(first) == edits.function_around(second)


def _stands_alone(statement: Place) -> bool:
    span = statement.span
    rest = statement.file.document.lines[span.end_line - 1][span.end_column :].strip()
    return edits.indentation(statement) is not None and (not rest or rest.startswith("#"))


def _end_of_line(statement: Place) -> Span:
    end = edits.end(statement)
    column = len(statement.file.document.lines[end.line - 1].rstrip("\r\n"))
    return end._replace(column=column, end_column=column)


def insert_after(statement: Place, line: str) -> Edits | None:
    if not _stands_alone(statement):
        return None
    return [Edit(_end_of_line(statement), f"\n{edits.indentation(statement)}{line}")]


def block_of(statement: Place) -> list[ast.stmt]:
    outer = statement.parent
    owner = outer.node if outer else statement.file.tree
    blocks = (getattr(owner, part, []) for part in ("body", "orelse", "finalbody"))
    return next((block for block in blocks if statement.node in block), [])


def remove(statement: Place) -> Edits | None:
    span = statement.span
    if not _stands_alone(statement) or len(block_of(statement)) < 2 or span.line == 1:
        return None
    column = len(statement.file.document.lines[span.line - 2].rstrip("\r\n"))
    return [Edit(_end_of_line(statement)._replace(line=span.line - 1, column=column), "")]


def move(statement: Place, anchor: Place, after: bool) -> Edits | None:
    """Move a one-line statement, with its comment, next to another of the same function."""
    span, removal = statement.span, remove(statement)
    if removal is None or span.line != span.end_line or not share_scope(statement, anchor):
        return None
    line = statement.file.document.lines[span.line - 1].strip()
    insertion = insert_after(anchor, line) if after else edits.insert_before(anchor, line)
    return insertion and [*removal, *insertion]
