"""Analyses files, re-running only the entry points that an edit touched."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchwise.engine.entries import Entry, entry_points
from torchwise.engine.interpreter import Interrupted
from torchwise.ide.anchors import Anchor
from torchwise.ide.facts.index import FileFacts
from torchwise.ide.running import Frozen, Outcome, Runner
from torchwise.project.project import Project
from torchwise.project.reads import Question, Reads
from torchwise.rules.finding import Edit, Finding, Fix, Related
from torchwise.rules.rule import AGREED, BLIND, ENTERED, INFORMATION
from torchwise.source.document import Document
from torchwise.source.parsing import SyntaxProblem
from torchwise.source.span import Span

RECURSION_LIMIT = 6000
GC_THRESHOLDS = (50_000, 20, 100)
"""A run makes many short-lived objects, and with the default each collection also walks the syntax trees."""
MAX_CALLER_FILES = 6
_ACCELERATOR = (
    r"""\.cuda\b|["'](?:cuda|mps|xpu)|\baccelerator\b|Accelerator|[Ll]ightning|torch_xla|\bTrainingArguments\b"""
)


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
    facts: FileFacts | None = field(default=None, compare=False, repr=False)
    """For hover and inlay hints, if they were asked for."""
    site_packages: tuple[Path, ...] = ()
    """Where the user's own torch is, for its signatures."""


class Analyzer:
    """Not thread-safe: use an analyzer and its project from one thread."""

    def __init__(self, project: Project, *, facts: bool = False) -> None:
        self.project = project
        self._facts = facts
        """The default for `analyze`."""
        self.runs = 0
        """How many entry points have been run rather than found in the cache."""
        self._cache: dict[Path, dict[Hashable, Outcome]] = {}

    def analyze(
        self,
        path: Path,
        *,
        cancelled: Callable[[], bool] = lambda: False,
        focus: int | None = None,
        facts: bool | None = None,
    ) -> FileAnalysis:
        """Raises `UnreadableError` and `CancelledError`. The entry point at line `focus` runs first.

        With `facts`, the result has what hover and inlay hints show, and entry points cached without them run again.
        """
        facts = self._facts if facts is None else facts
        sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
        gc.set_threshold(*GC_THRESHOLDS)
        self.project.distrust_disk()
        file, session = self.project.module(path), _Session(self, path if facts else None, cancelled)
        try:
            outcomes = [outcome for _, outcome in session.outcomes(path, focus)]
            findings = [_finding(self.project, report) for report in session.unrepeated(path)]
        except Interrupted:
            raise CancelledError from None
        apis = {use for outcome in outcomes for use in outcome.apis}
        tables = [outcome.facts for outcome in outcomes if outcome.facts]
        files = {other: self.project.module(other) for other in {path}.union(*(table.paths for table in tables))}
        return FileAnalysis(
            file.document,
            tuple(sorted(findings, key=lambda finding: (finding.span[1:], finding.code, finding.message))),
            file.problems,
            tuple(ApiUse(*use) for use in sorted((anchor.within(file), name) for anchor, name in apis)),
            frozenset(session.paths() - {path}),
            FileFacts(file, tables, files) if facts else None,
        )


class _Session:
    """One look at the project, during which no file changes."""

    def __init__(self, analyzer: Analyzer, subject: Path | None, cancelled: Callable[[], bool]) -> None:
        self._subject = subject
        """The file whose facts are wanted. Others are run only for their evidence."""
        self._analyzer, self._project, self._cancelled = analyzer, analyzer.project, cancelled
        self._answers: dict[Question, Hashable] = {}
        self._outcomes: dict[Path, list[tuple[Entry, Outcome]]] = {}

    def paths(self) -> set[Path]:
        asked = (argument for _, arguments in self._answers for argument in arguments)
        return {*self._outcomes, *(argument for argument in asked if isinstance(argument, Path))}

    def _poll(self) -> None:
        if self._cancelled():
            raise Interrupted

    def outcomes(self, path: Path, focus: int | None = None) -> list[tuple[Entry, Outcome]]:
        file = self._project.readable_module(path)
        if path not in self._outcomes and file is not None:
            entries, cache = entry_points(file), self._analyzer._cache.setdefault(path, {})
            facts = path == self._subject
            runner = Runner(self._project, file, self._answers, self._poll, facts=facts)
            reads = Reads(self._project, self._answers)
            for entry in sorted(entries, key=lambda entry: not entry.covers(focus)):
                known = cache.get(entry.key)
                if known is None or (facts and not known.is_recorded) or not reads.still_hold(known.asked):
                    self._poll()
                    cache[entry.key] = runner.run(entry)
                    self._analyzer.runs += 1
            self._analyzer._cache[path] = {entry.key: cache[entry.key] for entry in entries}
            self._outcomes[path] = [(entry, cache[entry.key]) for entry in entries]
        return self._outcomes.get(path, [])

    def judged(self, path: Path) -> dict[Hashable, Frozen]:
        """The gravest report for each cause. Among equals, one from a run with real arguments says the most."""
        best: dict[Hashable, Frozen] = {}
        for entry, outcome in self.outcomes(path):
            for report in outcome.reports:
                if report.severity.is_loud and self._is_refuted(path, entry, outcome, report):
                    report = replace(report, severity=INFORMATION)
                if report.key not in best or _standing(report) < _standing(best[report.key]):
                    best[report.key] = report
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

    def _is_refuted(self, path: Path, entry: Entry, outcome: Outcome, report: Frozen) -> bool:
        """Whether the callers that we can see show an assumption about the unseen ones to be wrong."""
        if report.doubt is None or entry.function is None or outcome.entered is None:
            return False
        users, is_device = self._users(path, entry), report.doubt[0] == AGREED
        stays_on_host = is_device and not self._may_use_accelerator(path)
        is_private = entry.function.name.startswith("_") and not entry.function.name.endswith("__")
        # A smoke test at the end of a file says little about the other files that use it.
        own_file_counts = not users or is_private or stays_on_host
        any_script_counts = stays_on_host or (not is_device and len(users) <= 1)
        is_library = not stays_on_host and (len(users) > 1 or entry.function.name == "forward")
        for user in [path] * own_file_counts + users[:MAX_CALLER_FILES]:
            for caller, seen in self.outcomes(user):
                is_caller = seen is not outcome and (ENTERED, outcome.entered) in seen.evidence
                if not is_caller or any(other.key == report.key for other in seen.reports):
                    continue
                # A demo that runs a library on the CPU says little about its other users either.
                is_demo = is_device and is_library and user != path and caller.cls is None
                is_informed = caller.function is None and (is_device or (BLIND, outcome.entered) not in seen.evidence)
                if (report.doubt in seen.evidence and not is_demo) or (is_informed and any_script_counts):
                    return True
        return False

    def _may_use_accelerator(self, path: Path) -> bool:
        """A package that is made to be installed has users whom we cannot see."""
        root = self._project.root
        is_installable = any((root / name).is_file() for name in ("setup.py", "setup.cfg", "pyproject.toml"))
        is_packaged = is_installable and path.with_name("__init__.py").is_file()
        return is_packaged or bool(self._project.index.files_matching(_ACCELERATOR))

    def _users(self, path: Path, entry: Entry) -> list[Path]:
        """The other files that import this one and name the function; for `forward` and the like, its class."""
        name, index = entry.function.name if entry.function else "", self._project.index
        if entry.cls is not None and (name == "forward" or name.startswith("_")):
            name = entry.cls.name
        return [user for user in index.files_naming(name) if index.imports(user, path)]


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
