"""An explanation as plain data. In its sentences, backticks mark code and nothing else is markup."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torchwise.ide.errors.reader import Frame
from torchwise.rules.finding import Finding


@dataclass(frozen=True)
class Location:
    """A place in a file on this machine. All count from 1, and in a notebook the line counts within the cell."""

    path: Path
    cell: int | None
    line: int
    column: int
    source: str


@dataclass(frozen=True)
class UserFrame:
    frame: Frame
    location: Location | None
    """None if the file was not found here, or no longer has that line."""


Relation = Literal["frame", "related", "caller", "elsewhere"]
"""A finding lies on the user's frame; or one of its related places does; or either lies on a frame further out; or it
only predicts this kind of error, in the traceback's files or those that they import."""


@dataclass(frozen=True)
class Evidence:
    finding: Finding
    relation: Relation
    location: Location
    related: tuple[tuple[Location, str], ...]


@dataclass(frozen=True)
class Explanation:
    status: Literal["known", "unknown", "unreadable"]
    title: str
    cause: str
    id: str | None = None
    fixes: tuple[str, ...] = ()
    exception: str | None = None
    message: str = ""
    via: tuple[str, ...] = ()
    """The ranks, workers and replicas that it came through, outermost first."""
    frame: UserFrame | None = None
    forward_frame: UserFrame | None = None
    """From anomaly detection: the op whose backward failed."""
    findings: tuple[Evidence, ...] = ()
    rules: tuple[str, ...] = ()
    doctor: bool = False
    """Whether the doctor looks for its cause."""
    notes: tuple[str, ...] = ()
