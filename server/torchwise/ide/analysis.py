"""Analyses files, re-running only the entry points that an edit touched."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchwise.engine.entries import Entry, entry_points
from torchwise.engine.interpreter import Interrupted
from torchwise.ide import garbage, previews
from torchwise.ide.anchors import Anchor
from torchwise.ide.callers import Callers
from torchwise.ide.facts.index import FileFacts
from torchwise.ide.outcomes import Outcomes
from torchwise.ide.results import Frozen, Outcome
from torchwise.ide.running import Runner
from torchwise.project.ledger import Basis, Ledger
from torchwise.project.module import ModuleFile
from torchwise.project.project import Project
from torchwise.project.reads import Question, Reads
from torchwise.rules.finding import Edit, Finding, Fix, Related
from torchwise.rules.rule import INFORMATION
from torchwise.source.document import Document
from torchwise.source.parsing import SyntaxProblem
from torchwise.source.span import Span

RECURSION_LIMIT = 6000
SPARE_STEPS = 600
"""What a draft may spend on entry points that could wait. It saves most small files a second publication."""
_CHARACTERS_PER_STEP = 10
"""To guess the cost of a file that has never been run."""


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
    steps: int = field(default=0, compare=False)
    """What running all of the file's entry points costs."""


class Analyzer:
    """Not thread-safe: use an analyzer and its project from one thread."""

    def __init__(self, project: Project, *, facts: bool = False) -> None:
        self.project = project
        self._facts = facts
        """The default for `analyze`."""
        self.runs = 0
        """How many entry points have been run rather than found in the cache."""
        self._cache: dict[Path, Outcomes] = {}
        self._previews = previews.Previews()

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
        self.project.distrust_disk()
        file = self.project.module(path)
        session = _Session(self, path if facts else None, cancelled, SPARE_STEPS if draft and not facts else None)
        try:
            outcomes = [outcome for _, outcome in session.outcomes(path, focus)]
            reports = session.unrepeated(path)
        except Interrupted:
            raise CancelledError from None
        finally:
            if not draft:
                garbage.after_file()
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
            steps=sum(outcome.steps for outcome in outcomes),
        )

    def _file_facts(self, file: ModuleFile, outcomes: list[Outcome]) -> FileFacts:
        tables = [outcome.facts for outcome in outcomes if outcome.facts]
        paths = {file.path}.union(*(table.paths for table in tables))
        return FileFacts(file, tables, {path: self.project.module(path) for path in paths})


class _Session:
    """One look at the project, during which no file changes."""

    def __init__(
        self, analyzer: Analyzer, subject: Path | None, cancelled: Callable[[], bool], spare: int | None
    ) -> None:
        self._subject = subject
        """The file whose facts are wanted. Others are run only for their evidence."""
        self._spare = spare
        """The steps left for work that could wait. None if nothing may."""
        self.is_draft = False
        self._analyzer, self._project, self._cancelled = analyzer, analyzer.project, cancelled
        self._answers: dict[Question, Hashable] = {}
        self._reads = Reads(self._project, self._answers)
        self._callers = Callers(self._reads, self._runs_of)
        self._outcomes: dict[Path, list[tuple[Entry, Outcome]]] = {}
        self._judged: dict[Path, dict[Hashable, Frozen]] = {}

    def basis(self) -> Basis:
        own = Ledger()
        own.add(self._reads.asked, self._project)
        for path in self._outcomes:
            if path in self._analyzer._cache:
                own.basis.include(self._analyzer._cache[path].ledger.basis)
            own.basis.documents[path] = self._project.readable_document(path)
        return own.basis

    def _poll(self) -> None:
        if self._cancelled():
            raise Interrupted

    def _puts_off(self, steps: int) -> bool:
        if self._spare is None:
            return False
        self._spare -= steps
        self.is_draft |= self._spare < 0
        return self.is_draft

    def outcomes(self, path: Path, focus: int | None = None) -> list[tuple[Entry, Outcome]]:
        if path not in self._outcomes:
            file = self._project.readable_module(path)
            self._outcomes[path] = self._run(file, focus) if file else []
        return self._outcomes[path]

    def _run(self, file: ModuleFile, focus: int | None) -> list[tuple[Entry, Outcome]]:
        entries, cache = entry_points(file), self._analyzer._cache.setdefault(file.path, Outcomes())
        cache.review(entries, self._reads)
        facts = file.path == self._subject
        due = [e for e in entries if not cache.is_current(e) or (facts and not cache.by_key[e.key].is_recorded)]
        previewed = self._preview(file, due, focus) if self._spare is not None and focus is not None else {}
        due = [entry for entry in due if entry not in previewed]
        if self._spare is not None:
            patient = {entry for entry in due if cache.can_wait(entry, file, self._reads)}
            if patient and self._puts_off(sum(cache.by_key[entry.key].steps for entry in patient)):
                due = [entry for entry in due if entry not in patient]
        runner = Runner(self._project, file, self._answers, self._poll, facts=facts)
        for entry in sorted(due, key=lambda entry: not entry.covers(focus)):
            self._poll()
            if self._spare is None:
                garbage.after_run()
            cache.store(entry.key, runner.run(entry), self._project)
            self._analyzer.runs += 1
        return [(entry, previewed.get(entry) or cache.best_known(entry, self._project)) for entry in entries]

    def _preview(self, file: ModuleFile, due: list[Entry], focus: int) -> dict[Entry, Outcome]:
        """For the edited entry point, if it is costly: its last outcome, and what the edited statement shows."""
        cache = self._analyzer._cache[file.path]
        entry = next((entry for entry in reversed(due) if entry.covers(focus) or entry.function is None), None)
        if entry is None or entry.key not in cache.by_key or cache.by_key[entry.key].steps <= previews.WORTH_STEPS:
            return {}
        reports = self._analyzer._previews.reports(file, entry, focus, self._reads)
        if reports is None:
            return {}
        self._spare, self.is_draft = 0, True
        last = cache.best_known(entry, self._project, Anchor.at(Span(file.path, focus, 0, focus, 0), file))
        return {entry: replace(last, reports=[*reports, *last.reports])}

    def judged(self, path: Path) -> dict[Hashable, Frozen]:
        """The gravest report for each cause. Among equals, one from a run with real arguments says the most."""
        if path in self._judged or not self.outcomes(path):
            return self._judged.get(path, {})
        best: dict[Hashable, Frozen] = {}
        cache, refuted = self._analyzer._cache[path], set[Hashable]()
        for entry, outcome in self.outcomes(path):
            for report in outcome.reports:
                if report.severity.is_loud:
                    likeness = entry.key, report.rule.code, *(part for part in report.message if isinstance(part, str))
                    is_refuted = not self.is_draft and self._callers.refute(path, entry, outcome, report)
                    # A draft keeps the last verdict, so that a squiggle does not change colour with each key.
                    if likeness in cache.refuted if self.is_draft else is_refuted:
                        refuted.add(likeness)
                        report = replace(report, severity=INFORMATION)
                if report.key not in best or _standing(report) < _standing(best[report.key]):
                    best[report.key] = report
        if not self.is_draft:
            cache.refuted = refuted
        self._judged[path] = best
        return best

    def unrepeated(self, path: Path) -> list[Frozen]:
        """A problem in another file is shown on the call that leads there, unless that file shows it itself."""
        kept: dict[Hashable, Frozen] = {}
        for report in self.judged(path).values():
            elsewhere = report.site.path != path and report.site.path.is_relative_to(self._project.root)
            twin = self.judged(report.site.path).get(report.key) if elsewhere else None
            if twin is None or (report.severity.is_loud and not twin.severity.is_loud):
                kept.setdefault((report.rule, report.at, report.message), report)
        return list(kept.values())

    def _runs_of(self, path: Path) -> list[tuple[Entry, Outcome]] | None:
        is_new = path not in self._analyzer._cache
        if is_new and self._puts_off(len(self._project.index.text(path)) // _CHARACTERS_PER_STEP):
            return None
        return self.outcomes(path)


def _standing(report: Frozen) -> tuple[int, str, bool, bool]:
    return report.severity.rank, report.rule.code[:3], report.at != report.site, report.doubt is not None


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
