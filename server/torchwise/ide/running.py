"""Runs entry points, each in the worlds that can settle something."""

from __future__ import annotations

import ast
import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchwise.engine import entries
from torchwise.engine.entries import Entry
from torchwise.engine.heap import Holder, Mark
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.ide import garbage
from torchwise.ide.anchors import Anchor, name_span
from torchwise.ide.facts.imported import LIBRARIES
from torchwise.ide.facts.seen import Table
from torchwise.ide.hearing import Run, header
from torchwise.ide.results import Frozen, Outcome
from torchwise.ide.tempering import DEVICE_FAMILY
from torchwise.library import catalogue, process
from torchwise.library.events import Finished
from torchwise.library.nn.members import SETTLED
from torchwise.project.module import FunctionNode, ModuleFile
from torchwise.project.project import Project
from torchwise.project.reads import Question, Reads
from torchwise.rules.rule import BLIND, ENTERED, ERROR, OF_MODULE, ON_GPU, OTHER_WORLD, WARNING, Evidence

log = logging.getLogger("torchwise")
MAX_WORLDS = 4
MAX_EXTRA_STEPS = 6_000
"""What an entry point may spend on worlds that only its facts need."""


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
        self._spent: list[Run] = []
        """The runs of the present entry point that no other will start from."""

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
        finally:
            self._discard()
        outcome.asked, outcome.is_recorded = reads.asked, self._records_facts
        return outcome

    def _discard(self) -> None:
        """Tracing a script's dead heap takes several times as long, and no edit can interrupt it."""
        while self._spent:
            garbage.before_collecting(self._spent.pop().dismantle)
        if self._aside is not None:
            self._aside._discard()

    def _run_worlds(self, entry: Entry, outcome: Outcome, reads: Reads) -> None:
        worlds: list[str | None] = [None]
        baseline: frozenset[Evidence] = frozenset()
        found: list[list[Frozen]] = []
        runs: dict[str | None, Run] = {}
        if entry.function:
            outcome.entered = Anchor.of(header(Place(self._file, entry.function)), reads)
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
            found.append([frozen for rule, report in kept if (frozen := run.freeze(rule, report, reads))])
            spans |= {(ENTERED, header(place)) for place in it.entered}
            spans |= {(BLIND, header(place)) for place in (it.entered if it.is_exhausted else it.entered_blind)}
            if entry.function and SETTLED in it.memo:
                spans.add((OF_MODULE, header(Place(self._file, entry.function))))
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

    def _facts(self, entry: Entry, runs: dict[str | None, Run], reads: Reads) -> Table | None:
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

    def _start(self, world: str | None, baseline: frozenset[Evidence], is_script: bool) -> Run:
        kind = Interpreter
        if self._records_facts:
            from torchwise.ide.facts.watching import Watcher

            kind = Watcher
        it = kind(catalogue.load(), Reads(self._project, self._answers), self._file, world)
        it.poll = self._poll
        process.start(it, is_script)
        return Run(it, baseline, self._has_rules)

    def _execute(self, entry: Entry, world: str | None, baseline: frozenset[Evidence]) -> Run:
        if entry.cls is not None and entry.function is not None:
            return self._execute_method(entry.cls, entry.function, world, baseline)
        run = self._start(world, baseline, is_script=entry.function is None)
        self._spent.append(run)
        run.it.emit(Finished(is_complete=entries.run(run.it, entry)))
        return run

    def _execute_method(
        self, cls: ast.ClassDef, method: FunctionNode, world: str | None, baseline: frozenset[Evidence]
    ) -> Run:
        """Methods share one run of `__init__`, which is rewound for each."""
        is_constructor = method.name == "__init__"
        if is_constructor or (cls, world) not in self._built:
            self._built = {key: built for key, built in self._built.items() if key[0] is cls}
            run = self._start(world, baseline if is_constructor else frozenset(), is_script=False)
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
        run = Run(it, baseline, self._has_rules)
        if built.instance is not None:
            kind = built.instance.cls
            entries.run_method(it, built.instance, method)
            if built.instance.cls is not kind:  # No undo takes back an assignment to `__class__`.
                del self._built[cls, world]
        it.emit(Finished(is_complete=True))
        return run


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


def _worth_flipping(run: Run) -> list[str]:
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


def _whole_text(project: Project, path: Path) -> int:
    file = project.readable_module(path)
    return hash(file and file.document.text)
