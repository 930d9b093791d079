"""Lets the rules hear one run of an entry point, and anchors what they report."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.ide.anchors import Anchor
from torchwise.ide.results import Frozen
from torchwise.ide.tempering import temper
from torchwise.project.reads import Reads
from torchwise.rules.dispatch import hearers
from torchwise.rules.rule import ENTERED, Evidence, Judge, Report, Rule
from torchwise.source.span import Span

if TYPE_CHECKING:
    from torchwise.ide.facts.recording import Recorder


class Run:
    """One entry point in one world."""

    def __init__(self, it: Interpreter, baseline: frozenset[Evidence] = frozenset(), has_rules: bool = True) -> None:
        self.it = it
        self.recorder: Recorder | None = getattr(it, "recorder", None)
        self.judge = Judge(it, baseline)
        self.reports: list[tuple[Rule, Report]] = []
        if has_rules:
            it.listener = self._hear

    def dismantle(self) -> None:
        """Break the cycles that hold most of a finished run. Only what has been frozen can be used afterwards."""
        vars(self.it).clear()
        if self.recorder is not None:
            vars(self.recorder).clear()

    def _hear(self, it: Interpreter, event: object) -> None:
        judge = self.judge
        for rule, check in hearers(event):
            reports = check(event, judge)
            if reports is not None:
                for report in reports:
                    if temper(it, rule, report):
                        self.reports.append((rule, report))

    def freeze(self, rule: Rule, report: Report, reads: Reads) -> Frozen | None:
        """None if it has no place in the file under analysis."""

        def anchor(place: Place) -> Anchor:
            return Anchor.of(header(place), reads)

        at = report.at if report.at.file is self.it.file else report.at.via
        if (
            at is None
            or at.file is not self.it.file
            or not isinstance(at.node, ast.expr | ast.stmt)
            or _is_definition(at)
        ):
            return None
        notes = [(report.at, "It goes wrong here")] if at is not report.at else []
        notes += [(place, text) for place, text in report.notes if place is not None and place[:2] != at[:2]]
        parts = report.message.split("\0")
        message = tuple(anchor(self.judge.lines[int(part)]) if index % 2 else part for index, part in enumerate(parts))
        fixes = [
            (fix.title, tuple((Anchor.of(edit.span, reads), edit.text) for edit in fix.edits), fix.safe)
            for fix in report.fixes
            if fix
        ]
        doubt = None
        if self.it.entry is not None and not report.is_intrinsic:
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
            report.gpu_argument,
        )


def _is_definition(place: Place) -> bool:
    return isinstance(place.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)


def header(place: Place) -> Span:
    """A definition or compound statement is shown by its first line."""
    span = place.span
    if not isinstance(getattr(place.node, "body", None), list):
        return span
    return Span(span.path, span.line, span.column, span.line, len(place.file.document.lines[span.line - 1].rstrip()))
