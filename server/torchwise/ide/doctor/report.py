"""The doctor's result as plain data. In its sentences, backticks mark code and nothing else is markup."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    id: str
    level: Literal["ok", "note", "problem"]
    """A note matters only to some users."""
    message: str
    remedy: str | None = None
    detail: str | None = None
    """What torch or a tool said, word for word."""


@dataclass(frozen=True)
class Report:
    python: str
    checks: tuple[Check, ...] = ()
    failure: str | None = None
    """Why nothing could be checked."""

    @property
    def status(self) -> Literal["healthy", "problems", "failed"]:
        if self.failure is not None:
            return "failed"
        return "problems" if any(check.level == "problem" for check in self.checks) else "healthy"

    @property
    def summary(self) -> str:
        if self.failure is not None:
            return self.failure
        problems, notes = (sum(check.level == level for check in self.checks) for level in ("problem", "note"))
        found = f"Found {problems} problem{'s' * (problems > 1)}" if problems else "No problems found"
        return f"{found}; {notes} note{'s' * (notes > 1)}." if notes else f"{found}."
