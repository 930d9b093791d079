"""Runs entry points under the rules, and freezes what they find."""

from __future__ import annotations

import ast
import logging
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchwise.engine import entries
from torchwise.engine.classes import Instance
from torchwise.engine.entries import Entry
from torchwise.engine.heap import Holder, Mark
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.ide.anchors import Anchor, name_span
from torchwise.ide.facts.imported import LIBRARIES
from torchwise.ide.facts.seen import Table
from torchwise.ide.tempering import DEVICE_FAMILY, temper
from torchwise.library import catalogue, process
from torchwise.library.events import Finished
from torchwise.project.module import FunctionNode, ModuleFile
from torchwise.project.project import Project
from torchwise.project.reads import Question, Reads
from torchwise.rules.dispatch import hearers
from torchwise.rules.finding import Severity
from torchwise.rules.rule import (
    BLIND,
    ENTERED,
    ERROR,
    ON_GPU,
    OTHER_WORLD,
    WARNING,
    Evidence,
    Judge,
    Report,
    Rule,
)
from torchwise.source.span import Span

if TYPE_CHECKING:
    from torchwise.ide.facts.recording import Recorder

log = logging.getLogger("torchwise")
MAX_WORLDS = 4
MAX_EXTRA_STEPS = 6_000
"""What an entry point may spend on worlds that only its facts need."""


@dataclass(frozen=True)
class Frozen:
    """A report with every position anchored."""

    rule: Rule
    severity: Severity
    message: tuple[str | Anchor, ...]
    at: Anchor
    site: Anchor
    """Where it goes wrong, which may be in another file than `at`."""
    cause: Anchor
    notes: tuple[tuple[Anchor, str], ...]
    fixes: tuple[tuple[str, tuple[tuple[Anchor, str], ...], bool], ...]
    doubt: tuple[str, Anchor] | None

    @property
    def key(self) -> Hashable:
        return self.rule.group or self.rule.code[:3], self.cause

    def anchors(self) -> Iterator[Anchor]:
        """Those that the user gets to see."""
        yield from (self.at, self.site, self.cause)
        yield from (part for part in self.message if isinstance(part, Anchor))
        yield from (anchor for anchor, _ in self.notes)
        yield from (anchor for _, edits, _ in self.fixes for anchor, _ in edits)


@dataclass
class Outcome:
    reports: list[Frozen] = field(default_factory=list)
    evidence: set[tuple[str, Anchor]] = field(default_factory=set)
    apis: set[tuple[Anchor, str]] = field(default_factory=set)
    facts: Table | None = None
    is_recorded: bool = False
    """Whether the run looked for facts."""
    asked: dict[Question, Hashable] = field(default_factory=dict)
    entered: Anchor | None = None
    """How others' evidence names this entry point's function."""
    steps: int = 0
    """What it cost."""


class _Run:
    """One entry point in one world."""

    def __init__(self, it: Interpreter, baseline: frozenset[Evidence], has_rules: bool) -> None:
        self.it = it
        self.recorder: Recorder | None = getattr(it, "recorder", None)
        self.judge = Judge(it, baseline)
        self.reports: list[tuple[Rule, Report]] = []
        if has_rules:
            it.listener = self._hear

    def _hear(self, it: Interpreter, event: object) -> None:
        for rule, check in hearers(event):
            for report in check(event, self.judge) or ():
                if temper(it, rule, report):
                    self.reports.append((rule, report))


@dataclass
class _Built:
    """A class's instance just after `__init__`, from which each method starts."""

    it: Interpreter
    instance: Instance | None
    mark: Mark
    state: tuple[Any, ...]
    fields: dict[Holder, dict[Hashable, Any]]
    """A store may first fill in the old value past the heap, and no undo takes that back."""


class Runner:
    def __init__(
        self,
        project: Project,
        file: ModuleFile,
        answers: dict[Question, Hashable],
        poll: Callable[[], None],
        *,
        facts: bool = False,
        rules: bool = True,
    ) -> None:
        self._records_facts, self._has_rules = facts, rules
        self._aside = Runner(project, file, answers, poll, facts=True, rules=False) if facts and rules else None
        """Runs the worlds that only the facts need, with instances of its own so that no finding can change."""
        self._project, self._file, self._answers, self._poll = project, file, answers, poll
        self._built: dict[tuple[ast.ClassDef, str | None], _Built] = {}

    def run(self, entry: Entry) -> Outcome:
        outcome = Outcome()
        reads = Reads(self._project, self._answers)
        try:
            self._run_worlds(entry, outcome, reads)
        except Exception:
            line = entry.function.lineno if entry.function else 1
            log.exception("Could not analyse the code at %s:%d", self._file.path, line)
            self._built.clear()
            outcome = Outcome()
            reads.ask(_whole_text, self._file.path)
        outcome.asked, outcome.is_recorded = reads.asked, self._records_facts
        return outcome

    def _run_worlds(self, entry: Entry, outcome: Outcome, reads: Reads) -> None:
        worlds: list[str | None] = [None]
        baseline: frozenset[Evidence] = frozenset()
        found: list[list[Frozen]] = []
        runs: dict[str | None, _Run] = {}
        if entry.function:
            outcome.entered = Anchor.of(_header(Place(self._file, entry.function)), reads)
        for world in worlds:
            run = runs[world] = self._execute(entry, world, baseline)
            it, evidence = run.it, run.judge.evidence
            worlds += [name for name in _worth_flipping(run) if name not in worlds][: MAX_WORLDS - len(worlds)]
            spans = {(topic, place.span) for topic, place in evidence}
            baseline = frozenset(spans) if world is None else baseline
            kept = [
                (rule, report)
                for rule, report in run.reports
                if not any((topic, place.span) in spans for topic, place in report.unless)
            ]
            found.append([frozen for rule, report in kept if (frozen := self._freeze(rule, report, run, reads))])
            spans |= {(ENTERED, _header(place)) for place in it.entered}
            spans |= {(BLIND, _header(place)) for place in (it.entered if it.is_exhausted else it.entered_blind)}
            outcome.evidence |= {
                (topic, Anchor.of(span, reads)) for topic, span in spans if world is None or topic == ENTERED
            }
            if run.recorder is not None:
                outcome.apis |= {
                    (Anchor.of(name_span(self._file, node), reads), name)
                    for node, name in (*it.apis.items(), *run.recorder.apis)
                    if _is_named_api(self._file, node, name)
                }
            outcome.steps += it.steps
            reads.asked.update(it.reads.asked)
        everywhere = set.intersection(*({report.key for report in reports} for reports in found))
        for world, reports in zip(worlds, found, strict=True):
            for report in reports:
                if report.severity is ERROR and report.key not in everywhere:
                    where = _describe_world(world, worlds) if report.rule.code.startswith(DEVICE_FAMILY) else ""
                    report = replace(report, severity=WARNING, message=(*report.message, where))
                outcome.reports.append(report)
        if self._aside is not None:
            outcome.facts = self._aside._facts(entry, runs, reads)

    def _facts(self, entry: Entry, runs: dict[str | None, _Run], reads: Reads) -> Table | None:
        """A fact must hold on every machine, so this runs the worlds that the findings had no need of."""
        from torchwise.ide.facts.freezing import Freezer

        first = runs[None]
        if first.recorder is None or not (first.recorder.values.found or first.recorder.calls.log.found):
            return None
        switches = sorted(first.it.switches, key=lambda name: (name != process.NO_GPU, name))
        affordable = MAX_EXTRA_STEPS // max(first.it.steps, 1)
        try:
            for world in [name for name in switches if name not in runs][: min(affordable, MAX_WORLDS)]:
                runs[world] = self._execute(entry, world, frozenset())
                reads.asked.update(runs[world].it.reads.asked)
            recorders = {
                world: run.recorder for world in (None, *switches) if (run := runs.get(world)) and run.recorder
            }
            untried = [name for name in switches if name not in runs]
            return Freezer(self._file, reads, entry.function is None, untried).freeze(recorders)
        except Exception:
            log.exception("Could not record the facts of %s", self._file.path)
            self._built.clear()
            return None

    def _start(self, world: str | None, baseline: frozenset[Evidence]) -> _Run:
        kind = Interpreter
        if self._records_facts:
            from torchwise.ide.facts.watching import Watcher

            kind = Watcher
        it = kind(catalogue.load(), Reads(self._project, self._answers), self._file, world)
        it.poll = self._poll
        process.start(it)
        return _Run(it, baseline, self._has_rules)

    def _execute(self, entry: Entry, world: str | None, baseline: frozenset[Evidence]) -> _Run:
        if entry.cls is not None and entry.function is not None:
            return self._execute_method(entry.cls, entry.function, world, baseline)
        run, is_complete = self._start(world, baseline), True
        if entry.function is None:
            is_complete = entries.run_script(run.it)
        else:
            entries.run_function(run.it, entry.function)
        run.it.emit(Finished(is_complete))
        return run

    def _execute_method(
        self, cls: ast.ClassDef, method: FunctionNode, world: str | None, baseline: frozenset[Evidence]
    ) -> _Run:
        """Methods share one run of `__init__`, which is rewound for each."""
        is_constructor = method.name == "__init__"
        if is_constructor or (cls, world) not in self._built:
            self._built = {key: built for key, built in self._built.items() if key[0] is cls}
            run = self._start(world, baseline if is_constructor else frozenset())
            it, instance = run.it, entries.construct(run.it, cls)
            state = tuple(part.copy() for part in (it.path, it.memo, it.switches, it.reads.asked))
            self._built[cls, world] = _Built(it, instance, it.heap.checkpoint(), state, _fields(it, instance))
            if is_constructor:
                it.emit(Finished(is_complete=True))
                return run
        built = self._built[cls, world]
        it = built.it
        it.heap.undo(built.mark)
        for holder, fields in built.fields.items():
            if holder.fields != fields:
                holder.fields = fields.copy()
        it.path, it.memo, it.switches, it.reads.asked = (part.copy() for part in built.state)
        it.restart()
        run = _Run(it, baseline, self._has_rules)
        if built.instance is not None:
            entries.run_method(it, built.instance, method)
        it.emit(Finished(is_complete=True))
        return run

    def _freeze(self, rule: Rule, report: Report, run: _Run, reads: Reads) -> Frozen | None:
        def anchor(place: Place) -> Anchor:
            return Anchor.of(_header(place), reads)

        at = report.at if report.at.file is self._file else report.at.via
        if (
            at is None
            or at.file is not self._file
            or not isinstance(at.node, ast.expr | ast.stmt)
            or _is_definition(at)
        ):
            return None
        notes = [(report.at, "It goes wrong here")] if at is not report.at else []
        notes += [(place, text) for place, text in report.notes if place is not None and place[:2] != at[:2]]
        parts = report.message.split("\0")
        message = tuple(anchor(run.judge.lines[int(part)]) if index % 2 else part for index, part in enumerate(parts))
        fixes = [
            (fix.title, tuple((Anchor.of(edit.span, reads), edit.text) for edit in fix.edits), fix.safe)
            for fix in report.fixes
            if fix
        ]
        doubt = None
        if run.it.entry is not None and not report.is_intrinsic:
            doubt = (report.doubt[0], anchor(report.doubt[1])) if report.doubt else (ENTERED, anchor(report.at))
        unique = dict(reversed([(anchor(place), text) for place, text in notes]))
        ordered = tuple((place, unique[place]) for place in dict.fromkeys(anchor(place) for place, _ in notes))
        return Frozen(
            rule,
            report.severity,
            message,
            anchor(at),
            anchor(report.at),
            anchor(report.cause or report.at),
            ordered,
            tuple(fixes),
            doubt,
        )


def _fields(it: Interpreter, instance: Instance | None) -> dict[Holder, dict[Hashable, Any]]:
    """Those of the objects whose attributes a method is likely to assign."""
    if instance is None:
        return {}
    held = (instance, instance.stand_in, *instance.cls.mro, *instance.fields.values(), *it.memo.values())
    return {holder: holder.fields.copy() for holder in held if isinstance(holder, Holder)}


def _describe_world(world: str | None, worlds: list[str | None]) -> str:
    if world is None:
        return " This fails on a machine with a GPU." if process.NO_GPU in worlds else ""
    return "" if world == process.NO_GPU else f" This fails with `{world}`."


def _worth_flipping(run: _Run) -> list[str]:
    """Another world costs a whole run, so it needs a question to settle."""
    has_error = any(report.severity is ERROR for _, report in run.reports)
    topics = {topic for topic, _ in run.judge.evidence}
    if has_error or OTHER_WORLD in topics:
        return sorted(run.it.switches)
    return [] if ON_GPU in topics else sorted(run.it.switches - {process.NO_GPU})


def _is_named_api(file: ModuleFile, node: ast.AST, api: str) -> bool:
    """A variable that holds `nn.ReLU` in this run may hold something else in another."""
    if not api.startswith(LIBRARIES):
        return False
    if getattr(node, "attr", getattr(node, "id", "")) == api.rpartition(".")[2]:
        return True
    writers = file.bindings.slice(node.id) if isinstance(node, ast.Name) else []
    return bool(writers) and all(isinstance(writer, ast.ImportFrom) for writer in writers)


def _is_definition(place: Place) -> bool:
    return isinstance(place.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)


def _header(place: Place) -> Span:
    """A definition or compound statement is shown by its first line."""
    span = place.span
    if not isinstance(getattr(place.node, "body", None), list):
        return span
    return span._replace(end_line=span.line, end_column=len(place.file.document.lines[span.line - 1].rstrip()))


def _whole_text(project: Project, path: Path) -> int:
    file = project.readable_module(path)
    return hash(file and file.document.text)
