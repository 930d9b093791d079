"""Carries reports across an edit to the code that they point at, until their entry point has run again."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from torchwise.ide.anchors import Anchor
from torchwise.ide.results import Frozen
from torchwise.project.project import Project
from torchwise.source.reparsing import count_same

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
        if after and (before == after or anchor.end_line < count_same(before, after)):
            return anchor
        if not after or anchor.line < len(before) - count_same(before[::-1], after[::-1]):
            return None
        shift = len(after) - len(before)
        return anchor._replace(line=anchor.line + shift, end_line=anchor.end_line + shift)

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
