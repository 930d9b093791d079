"""Analyses files, re-running only the entry points that an edit touched."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from torchwise.engine.interpreter import Interrupted
from torchwise.ide import garbage
from torchwise.ide.anchors import Anchor
from torchwise.ide.facts.index import FileFacts
from torchwise.ide.results import Frozen, Outcome
from torchwise.ide.session import Memory, Session, is_large
from torchwise.project.ledger import Basis
from torchwise.project.module import ModuleFile
from torchwise.project.project import Project
from torchwise.rules.finding import Edit, Finding, Fix, Related
from torchwise.source.document import Document
from torchwise.source.parsing import SyntaxProblem
from torchwise.source.span import Span

RECURSION_LIMIT = 6000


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
    """Only with facts."""
    reads: frozenset[Path]
    """The other files that the result depends on."""
    facts: FileFacts | None = field(default=None, compare=False, repr=False)
    """For hover and inlay hints, if they were asked for."""
    site_packages: tuple[Path, ...] = ()
    """Where the user's own torch is, for its signatures."""
    basis: Basis = field(default_factory=Basis, compare=False, repr=False)
    is_draft: bool = False
    """Whether entry points that an edit may have affected have yet to run."""
    is_large: bool = field(default=False, compare=False)
    """Whether running all of the file's entry points takes long."""


class Analyzer:
    """Not thread-safe: use an analyzer and its project from one thread."""

    def __init__(self, project: Project, *, facts: bool = False) -> None:
        self.project = project
        self._facts = facts
        """The default for `analyze`."""
        self._memory = Memory()

    @property
    def runs(self) -> int:
        """How many entry points have been run rather than found in the cache."""
        return self._memory.runs

    def analyze(
        self,
        path: Path,
        *,
        cancelled: Callable[[], bool] = lambda: False,
        focus: int | None = None,
        facts: bool | None = None,
        draft: bool = False,
    ) -> FileAnalysis:
        """Raises `UnreadableError` and `CancelledError`. The entry point at line `focus` runs first.

        With `facts`, the result has what hover and inlay hints show, and entry points cached without them run again.
        With `draft`, the result may be one: the edited code is run, and its callers keep their last findings.
        So does the rest of a costly entry point, of which only the statement at `focus` is run.
        """
        facts = self._facts if facts is None else facts
        sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
        garbage.prepare()
        if not draft:  # Beforehand, so that no result waits for it.
            garbage.between_files()
        self.project.distrust_disk()
        file = self.project.module(path)
        session = Session(
            self.project, self._memory, cancelled, facts_of=path if facts else None, draft=draft and not facts
        )
        try:
            outcomes = [outcome for _, outcome in session.outcomes(path, focus)]
            reports = session.unrepeated(path)
        except Interrupted:
            raise CancelledError from None
        if facts:
            garbage.between_files()
        apis = {use for outcome in outcomes for use in outcome.apis} if facts else ()
        findings, basis = [_finding(self.project, report) for report in reports], session.basis()
        for shown in {path, *(anchor.path for report in reports for anchor in report.anchors())}:
            basis.by_file.pop(shown, None)  # Its lines are counted and quoted, so all of its text matters.
        return FileAnalysis(
            file.document,
            tuple(sorted(findings, key=lambda finding: (finding.span[1:], finding.code, finding.message))),
            file.problems,
            tuple(ApiUse(*use) for use in sorted((anchor.within(file), name) for anchor, name in apis)),
            frozenset(basis.documents) - {path},
            self._file_facts(file, outcomes) if facts else None,
            basis=basis,
            is_draft=session.is_draft,
            is_large=is_large(outcomes),
        )

    def _file_facts(self, file: ModuleFile, outcomes: list[Outcome]) -> FileFacts:
        tables = [outcome.facts for outcome in outcomes if outcome.facts]
        paths = {file.path}.union(*(table.paths for table in tables))
        return FileFacts(file, tables, {path: self.project.module(path) for path in paths})


def _finding(project: Project, report: Frozen) -> Finding:
    def describe(anchor: Anchor) -> str:
        line = project.document(anchor.path).describe_line(anchor.span(project).line)
        return line if anchor.path == report.at.path else f"{anchor.path.name} {line}"

    message = "".join(describe(part) if isinstance(part, Anchor) else part for part in report.message)
    related = tuple(Related(anchor.span(project), text) for anchor, text in report.notes)
    fixes = tuple(
        Fix(title, tuple(Edit(anchor.span(project), text) for anchor, text in edits), safe)
        for title, edits, safe in report.fixes
        if all(
            anchor.path.is_relative_to(project.root)
            and "site-packages" not in anchor.path.parts
            or anchor.path == report.at.path
            for anchor, _ in edits
        )
    )
    return Finding(
        report.rule.code, report.rule.name, report.severity, message, report.at.span(project), related, fixes
    )
