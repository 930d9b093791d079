"""One look at a project: which entry points run, which may wait, and which of their reports stand."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchwise.engine.entries import Entry, entry_points
from torchwise.engine.interpreter import Interrupted
from torchwise.ide import garbage, previews
from torchwise.ide.anchors import Anchor
from torchwise.ide.callers import Callers
from torchwise.ide.outcomes import Outcomes
from torchwise.ide.results import Frozen, Outcome
from torchwise.ide.running import Runner
from torchwise.project.ledger import Basis, Ledger
from torchwise.project.module import ModuleFile
from torchwise.project.project import Project
from torchwise.project.reads import Question, Reads
from torchwise.rules.rule import INFORMATION
from torchwise.source.span import Span

SPARE_STEPS = 600
"""What a draft may spend on entry points that could wait. It saves most small files a second publication."""
LARGE_STEPS = 3_000
"""From this cost on, a file's draft runs only the edited code, and requests avoid waiting for the rest."""
_CHARACTERS_PER_STEP = 10
"""To guess the cost of a file that has never been run."""

Runs = list[tuple[Entry, Outcome]]


def is_large(outcomes: Iterable[Outcome]) -> bool:
    return sum(outcome.steps for outcome in outcomes) >= LARGE_STEPS


@dataclass
class Memory:
    """What one session leaves for the next."""

    outcomes: dict[Path, Outcomes] = field(default_factory=dict)
    early: dict[Path, dict[Hashable, Outcome]] = field(default_factory=dict)
    """What a file's last draft ran ahead of the review of its other outcomes, which they join afterwards."""
    previews: previews.Previews = field(default_factory=previews.Previews)
    runs: int = 0
    """How many entry points have been run rather than found here."""


class Session:
    """No file may change while it is in use."""

    def __init__(
        self, project: Project, memory: Memory, cancelled: Callable[[], bool], *, facts_of: Path | None, draft: bool
    ) -> None:
        """Files other than `facts_of` are run only for their evidence. With `draft`, costly work is put off."""
        self.is_draft = False
        """Whether any was."""
        self._project, self._memory, self._cancelled, self._facts_of = project, memory, cancelled, facts_of
        self._spare = SPARE_STEPS if draft else None
        """The steps left for work that could wait. None if nothing may."""
        self._answers: dict[Question, Hashable] = {}
        self._reads = _Interruptible(project, self._answers, self._poll)
        self._callers = Callers(self._reads, self._runs_of)
        self._outcomes: dict[Path, Runs] = {}
        self._judged: dict[Path, dict[Hashable, Frozen]] = {}

    def outcomes(self, path: Path, focus: int | None = None) -> Runs:
        """Raises `Interrupted` once cancelled. `focus` is the edited line."""
        if path not in self._outcomes:
            file = self._project.readable_module(path)
            self._outcomes[path] = self._run(file, focus) if file else []
        return self._outcomes[path]

    def unrepeated(self, path: Path) -> list[Frozen]:
        """A problem in another file is shown on the call that leads there, unless that file shows it itself."""
        kept: dict[Hashable, Frozen] = {}
        for report in self._judge(path).values():
            elsewhere = report.site.path != path and report.site.path.is_relative_to(self._project.root)
            twin = self._judge(report.site.path).get(report.key) if elsewhere else None
            if twin is None or (report.severity.is_loud and not twin.severity.is_loud):
                kept.setdefault((report.rule, report.at, report.words), report)
        return list(kept.values())

    def basis(self) -> Basis:
        own = Ledger()
        own.add(self._reads.asked, self._project)
        for path in self._outcomes:
            if path in self._memory.outcomes:
                own.basis.include(self._memory.outcomes[path].ledger.basis)
            own.basis.documents[path] = self._project.readable_document(path)
        return own.basis

    def _run(self, file: ModuleFile, focus: int | None) -> Runs:
        entries, cache = entry_points(file), self._memory.outcomes.setdefault(file.path, Outcomes())
        if self._spare is not None and focus is not None and (runs := self._run_edited(file, entries, cache, focus)):
            return runs
        cache.review(entries, self._reads)
        early = self._memory.early.pop(file.path, {})
        for entry in entries:
            if not cache.is_current(entry) and (outcome := self._still_valid(early, entry)):
                cache.store(entry.key, outcome, self._project)
        facts = file.path == self._facts_of
        due = [e for e in entries if not cache.is_current(e) or (facts and not cache.by_key[e.key].is_recorded)]
        if self._spare is not None:
            patient = {entry for entry in due if cache.can_wait(entry, file, self._reads)}
            if patient and self._puts_off(sum(cache.by_key[entry.key].steps for entry in patient)):
                due = [entry for entry in due if entry not in patient]
        runner = Runner(self._project, file, self._answers, self._poll, facts=facts)
        for entry in sorted(due, key=lambda entry: not entry.covers(focus)):
            cache.store(entry.key, self._run_entry(runner, entry), self._project)
        return [(entry, cache.best_known(entry, self._project)) for entry in entries]

    def _run_edited(self, file: ModuleFile, entries: list[Entry], cache: Outcomes, focus: int) -> Runs | None:
        """A draft that does not ask what else the edit affects, as that costs about as much as running the edit.

        None if the file is small and has no preview, since one pass may then do it all.
        """
        cache, before = cache.all_stale(file), self._memory.early.get(file.path, {})
        due = [entry for entry in entries if not cache.can_wait(entry, file, self._reads)]
        found = self._preview(file, due, cache, focus)
        if not found and not is_large(cache.by_key.values()):
            return None
        self._spare, self.is_draft = 0, True
        early = self._memory.early[file.path] = {entry.key: before[entry.key] for entry in due if entry.key in before}
        runner = Runner(self._project, file, self._answers, self._poll)
        for entry in due:
            if entry not in found:
                found[entry] = early[entry.key] = self._still_valid(early, entry) or self._run_entry(runner, entry)
        return [(entry, found.get(entry) or cache.best_known(entry, self._project)) for entry in entries]

    def _still_valid(self, early: dict[Hashable, Outcome], entry: Entry) -> Outcome | None:
        outcome = early.get(entry.key)
        return outcome if outcome and self._reads.first_changed(outcome.asked) is None else None

    def _run_entry(self, runner: Runner, entry: Entry) -> Outcome:
        self._poll()
        if self._spare is None:
            garbage.after_run()
        outcome = runner.run(entry)
        self._memory.runs += 1
        return outcome

    def _preview(self, file: ModuleFile, due: list[Entry], cache: Outcomes, focus: int) -> dict[Entry, Outcome]:
        """For the edited entry point, if it is costly: its last outcome, and what the edited statement shows."""
        entry = next((entry for entry in reversed(due) if entry.covers(focus) or entry.function is None), None)
        if entry is None or entry.key not in cache.by_key or cache.by_key[entry.key].steps <= previews.WORTH_STEPS:
            return {}
        reports = self._memory.previews.reports(file, entry, focus, self._reads)
        if reports is None:
            return {}
        last = cache.best_known(entry, self._project, Anchor.at(Span(file.path, focus, 0, focus, 0), file))
        return {entry: replace(last, reports=[*reports, *last.reports])}

    def _judge(self, path: Path) -> dict[Hashable, Frozen]:
        """The gravest report for each cause. Among equals, one from a run with real arguments says the most."""
        if path in self._judged or not self.outcomes(path):
            return self._judged.get(path, {})
        best: dict[Hashable, Frozen] = {}
        cache, refuted = self._memory.outcomes[path], set[Hashable]()
        for entry, outcome in self.outcomes(path):
            for report in outcome.reports:
                if report.severity.is_loud:
                    likeness = entry.key, report.rule.code, *report.words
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

    def _runs_of(self, path: Path) -> Runs | None:
        is_new = path not in self._memory.outcomes
        if is_new and self._puts_off(len(self._project.index.text(path)) // _CHARACTERS_PER_STEP):
            return None
        return self.outcomes(path)

    def _puts_off(self, steps: int) -> bool:
        if self._spare is None:
            return False
        self._spare -= steps
        self.is_draft |= self._spare < 0
        return self.is_draft

    def _poll(self) -> None:
        if self._cancelled():
            raise Interrupted


class _Interruptible(Reads):
    """A review asks hundreds of questions, and the next edit should not wait for them."""

    def __init__(self, project: Project, answers: dict[Question, Hashable], poll: Callable[[], None]) -> None:
        super().__init__(project, answers)
        self._poll = poll

    def answer(self, question: Question) -> Hashable:
        self._poll()
        return super().answer(question)


def _standing(report: Frozen) -> tuple[int, bool, bool, str]:
    return report.severity.rank, report.at != report.site, report.doubt is not None, report.rule.code[:3]
