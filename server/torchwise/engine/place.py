"""Where in the source something happened."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from torchwise.project.assignments import assignment
from torchwise.project.module import ModuleFile
from torchwise.source.span import Span


class Place(NamedTuple):
    file: ModuleFile
    node: ast.AST
    via: Place | None = None
    """Outside the file being analysed: the call in that file which led here."""

    @property
    def span(self) -> Span:
        return self.file.span(self.node)

    @property
    def text(self) -> str:
        return self.file.text(self.span)

    @property
    def code(self) -> str:
        """As `text`, but the same however it is wrapped, quoted or commented. For matching, never for a fix."""
        return self.file.code(self.node)

    @property
    def assigned_to(self) -> Place | None:
        """What this expression is assigned to, if it is a whole right side."""
        found = assignment(self.file.parent(self.node))
        return self.to(found.target) if found and found.value is self.node else None

    @property
    def assigned(self) -> Place | None:
        """The right side of the assignment, if this is its only target."""
        found = assignment(self.file.parent(self.node))
        return self.to(found.value) if found and found.targets == [self.node] else None

    @property
    def parent(self) -> Place | None:
        node = self.file.parent(self.node)
        return None if node is None else self.to(node)

    @property
    def statement(self) -> Place:
        place = self
        while not isinstance(place.node, ast.stmt) and (outer := place.parent):
            place = outer
        return place

    @property
    def block(self) -> list[ast.stmt]:
        """The statements that stand beside this one's, which is among them."""
        statement = self.statement.node
        outer = self.file.parent(statement) or self.file.tree
        blocks = (getattr(outer, part, None) for part in ("body", "orelse", "finalbody"))
        return next((block for block in blocks if isinstance(block, list) and statement in block), [])

    @property
    def class_name(self) -> str:
        """The class of the method that this is in, or nothing."""
        key: Any = self.file.unit_at(self.span.line).key
        return str(key[0]).rpartition(".")[0].rpartition(".")[2]

    @property
    def is_discarded(self) -> bool:
        """Whether this expression is a whole statement."""
        return isinstance(self.file.parent(self.node), ast.Expr)

    def to(self, node: ast.AST) -> Place:
        return tuple.__new__(Place, (self.file, node, self.via))
