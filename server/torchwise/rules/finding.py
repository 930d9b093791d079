"""What the analysis hands to its users: findings and their fixes, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from torchwise.source.span import Span


class Severity(Enum):
    ERROR = "error"
    WARNING = "warning"
    INFORMATION = "information"
    HINT = "hint"

    @property
    def rank(self) -> int:
        """0 for the gravest."""
        return list(Severity).index(self)

    @property
    def is_loud(self) -> bool:
        return self in (Severity.ERROR, Severity.WARNING)


@dataclass(frozen=True)
class Edit:
    """Replace `span` with `text`, whose line breaks are `\\n` whatever the file uses."""

    span: Span
    text: str


@dataclass(frozen=True)
class Fix:
    """Edits that apply together or not at all. They may lie in another file than the finding."""

    title: str
    edits: tuple[Edit, ...]
    safe: bool


@dataclass(frozen=True)
class Related:
    span: Span
    message: str


@dataclass(frozen=True)
class Finding:
    code: str
    rule: str
    severity: Severity
    message: str
    span: Span
    related: tuple[Related, ...] = ()
    fixes: tuple[Fix, ...] = ()
    """The preferred fix comes first."""
