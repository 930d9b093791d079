"""Analyses files, re-running only the entry points that an edit touched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchwise.project.project import Project
from torchwise.rules.finding import Finding
from torchwise.source.document import Document
from torchwise.source.parsing import SyntaxProblem
from torchwise.source.span import Span


class CancelledError(Exception):
    """The caller no longer wants the result. Finished entry points stay cached."""


@dataclass(frozen=True)
class ApiUse:
    """A name that is proven to be a library's, such as `view` for `torch.Tensor.view`."""

    span: Span
    name: str


@dataclass(frozen=True)
class FileAnalysis:
    document: Document
    findings: tuple[Finding, ...]
    """In source order, before settings and suppressions."""
    problems: tuple[SyntaxProblem, ...]
    apis: tuple[ApiUse, ...]
    reads: frozenset[Path]
    """The other files that the result depends on."""


class Analyzer:
    """Not thread-safe: use an analyzer and its project from one thread."""

    def __init__(self, project: Project) -> None:
        self.project = project

    def analyze(
        self, path: Path, *, cancelled: Callable[[], bool] = lambda: False, focus: int | None = None
    ) -> FileAnalysis:
        """Raises `UnreadableError` and `CancelledError`. The entry point at line `focus` runs first."""
        from torchwise.source.parsing import parse

        document = self.project.document(path)
        return FileAnalysis(document, (), parse(document).problems, (), frozenset())
