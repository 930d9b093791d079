"""A first look at an edit in a costly entry point: only the edited statement runs, from the state just before it."""

from __future__ import annotations

import ast
import logging
from collections.abc import Hashable
from dataclasses import dataclass, replace

from torchwise.engine.entries import Entry
from torchwise.engine.pausing import Pausing
from torchwise.ide.hearing import Run
from torchwise.ide.results import Frozen
from torchwise.ide.tempering import DEVICE_FAMILY
from torchwise.library import catalogue, process
from torchwise.project.module import FunctionNode, ModuleFile, first_line
from torchwise.project.reads import Reads, only_file
from torchwise.rules.rule import ERROR, WARNING, Report

log = logging.getLogger("torchwise")
WORTH_STEPS = 600
"""An entry point that costs no more is simply run."""
BUDGET = 500
"""Steps after which a preview follows no more calls."""
_FURTHER_STEPS = 50
"""A preview that has cost less goes on to the statements below the edit."""
_NEAR_LINES = 12
"""How far below the place where a run stopped an edit can still use it."""

Address = tuple[tuple[str, int], ...]
"""The way from an entry point to one of its statements: each block's name, and the index in it."""


@dataclass
class _Stop:
    """A run that waits before a statement."""

    file: ModuleFile
    entry: Hashable
    address: Address
    line: int
    it: Pausing | None
    """None if it never came there."""


class Previews:
    """Keeps one stopped run, for the place where the user is typing."""

    def __init__(self) -> None:
        self._stop: _Stop | None = None

    def reports(self, file: ModuleFile, entry: Entry, line: int, reads: Reads) -> list[Frozen] | None:
        """What the statement at a line shows by itself. None if only running all of the entry point can tell."""
        root = entry.function or file.tree
        address = _address(root, line)
        if address is None:
            return None
        try:
            if self._stop is None or not _serves(self._stop, file, entry, address, line, reads):
                self._stop = None  # Two heaps need not be alive at once.
                self._stop = _run_until(file, entry, address, reads)
            if self._stop.it is None:
                return None
            block, index = _statement(root, self._stop.address)
            return _try_out(self._stop, self._stop.it, file, block[index:], line, reads)
        except Exception:
            log.exception("Could not analyse the code at %s:%d", file.path, line)
            self._stop = None
            return None


def _address(root: ast.AST, line: int) -> Address | None:
    """Of the innermost statement that starts last at or above a line. Running a definition would show nothing."""
    address: Address = ()
    node = root
    while above := [
        (statement.lineno, name, index)
        for name in ("body", "orelse", "finalbody")
        for index, statement in enumerate(getattr(node, name, ()))
        if first_line(statement) <= line
    ]:
        _, name, index = max(above)
        address, node = (*address, (name, index)), getattr(node, name)[index]
        if isinstance(node, FunctionNode | ast.ClassDef):
            return None
    return address or None


def _statement(root: ast.AST, address: Address) -> tuple[list[ast.stmt], int]:
    """Its block, and its index there."""
    *outer, (name, index) = address
    for outer_name, outer_index in outer:
        root = getattr(root, outer_name)[outer_index]
    return getattr(root, name), index


def _serves(stop: _Stop, file: ModuleFile, entry: Entry, address: Address, line: int, reads: Reads) -> bool:
    """Whether the edit lies in the stop's block, just below it, and what ran before the stop is still the same."""
    depth = len(stop.address) - 1
    if (stop.file.path, stop.entry) != (file.path, entry.key) or not 0 <= line - stop.line <= _NEAR_LINES:
        return False
    if len(address) <= depth or address[:depth] != stop.address[:depth]:
        return False
    (name, index), (own_name, own_index) = address[depth], stop.address[depth]
    if name != own_name or index < own_index or (stop.it is None and address != stop.address):
        return False
    if _text_around(stop.file, stop.line, entry) != _text_around(file, stop.line, entry):
        return False
    asked = stop.it.reads.asked if stop.it else {}
    return all(reads.answer(question) == asked[question] for question in asked if only_file(question) != file.path)


def _text_around(file: ModuleFile, line: int, entry: Entry) -> tuple[list[str], list[str]]:
    """All that may have run before a line: what is above it, and for a function the other definitions too."""
    lines = file.document.lines
    return lines[: line - 1], lines[file.unit_at(line).end_line :] if entry.function else []


def _run_until(file: ModuleFile, entry: Entry, address: Address, reads: Reads) -> _Stop:
    """No further edit interrupts this, as the next one needs it too."""
    it = Pausing(catalogue.load(), reads.sibling(), file, None)
    process.start(it, is_script=entry.function is None)
    Run(it)  # Rules leave marks in the heap as well.
    block, index = _statement(entry.function or file.tree, address)
    has_stopped = it.run_until(entry, block, index)
    return _Stop(file, entry.key, address, first_line(block[index]), it if has_stopped else None)


def _try_out(
    stop: _Stop, it: Pausing, file: ModuleFile, statements: list[ast.stmt], line: int, reads: Reads
) -> list[Frozen]:
    it.rewind(file, BUDGET)
    earlier, it.reads = it.reads, reads.sibling()
    run, started = Run(it), it.steps
    for statement in statements:
        if (statement.lineno > line and it.steps - started > _FURTHER_STEPS) or not it.execute([statement]):
            break
    found = [
        frozen
        for rule, report in run.reports
        if _is_sure(report, run, stop, file) and (frozen := run.freeze(rule, report, it.reads))
    ]
    it.reads = earlier
    # Only another world can tell whether every machine fails.
    return [
        replace(report, severity=WARNING)
        if report.severity is ERROR and it.switches and report.rule.code.startswith(DEVICE_FAMILY)
        else report
        for report in found
    ]


def _is_sure(report: Report, run: Run, stop: _Stop, file: ModuleFile) -> bool:
    """Not if later code may withdraw it, or if it points at lines of the earlier text that may have moved."""
    if report.unless:
        return False
    if stop.file is file:
        return True
    places = (report.cause, *(place for place, _ in report.notes), *run.judge.lines)
    return report.at.file is not stop.file and not any(
        place and place.file is stop.file and place.span.line >= stop.line for place in places
    )
