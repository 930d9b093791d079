"""Carries reports and findings across an edit, until their entry point has run again."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from torchwise.ide.anchors import Anchor
from torchwise.ide.results import Frozen
from torchwise.project.project import Project
from torchwise.rules.finding import Finding
from torchwise.source.shifts import Shift
from torchwise.source.span import Span

UnitName = tuple[Path, Hashable]
UnitTexts = dict[UnitName, list[str]]


def unit_texts(reports: Iterable[Frozen], project: Project) -> UnitTexts:
    """The present lines of the units that the reports point at. There are none for a unit that has gone."""
    units = {(anchor.path, anchor.unit) for report in reports for anchor in report.anchors()}
    return {unit: unit_text(project, *unit) for unit in units}


def unit_text(project: Project, path: Path, key: Hashable) -> list[str]:
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    return file.document.lines[unit.line - 1 : unit.end_line] if file and unit else []


def carried(report: Frozen, old: UnitTexts, new: UnitTexts, heirs: dict[UnitName, Hashable]) -> Frozen | None:
    """None if its own line or its cause was edited. A note or a fix on an edited line is left out.

    `heirs` are the new keys of units that the edit has renamed.
    """

    def moved(anchor: Anchor) -> Anchor | None:
        before, after = old[anchor.path, anchor.unit], new[anchor.path, anchor.unit]
        anchor = anchor._replace(unit=heirs.get((anchor.path, anchor.unit), anchor.unit))
        if after and before == after:
            return anchor
        by = Shift.between(before, after).offset(anchor.line + 1, anchor.end_line + 1) if after else None
        return None if by is None else anchor._replace(line=anchor.line + by, end_line=anchor.end_line + by)

    now = {anchor: found for anchor in report.anchors() if (found := moved(anchor))}
    needed = (report.at, report.site, report.cause, *(part for part in report.message if isinstance(part, Anchor)))
    if not all(anchor in now for anchor in needed):
        return None
    return replace(
        report,
        at=now[report.at],
        site=now[report.site],
        cause=now[report.cause],
        message=tuple(now[part] if isinstance(part, Anchor) else part for part in report.message),
        notes=tuple((now[anchor], text) for anchor, text in report.notes if anchor in now),
        fixes=tuple(
            (title, tuple((now[anchor], text) for anchor, text in edits), False)
            for title, edits, _ in report.fixes
            if all(anchor in now for anchor, _ in edits)
        ),
    )


def moved_finding(finding: Finding, shift: Shift) -> Finding | None:
    """After an edit to its file. None if it points at an edited line, or a fix changes another file."""
    path, edits = finding.span.path, [edit for fix in finding.fixes for edit in fix.edits]
    now: dict[Span, Span] = {}
    for span in (finding.span, *(note.span for note in finding.related), *(edit.span for edit in edits)):
        by = shift.offset(span.line, span.end_line) if span.path == path else 0
        if by is None:
            return None
        now[span] = span._replace(line=span.line + by, end_line=span.end_line + by)
    if any(edit.span.path != path for edit in edits):
        return None
    return replace(
        finding,
        span=now[finding.span],
        related=tuple(replace(note, span=now[note.span]) for note in finding.related),
        fixes=tuple(
            replace(fix, edits=tuple(replace(edit, span=now[edit.span]) for edit in fix.edits)) for fix in finding.fixes
        ),
    )
