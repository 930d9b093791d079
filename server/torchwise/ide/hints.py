"""Inlay hints: the shape and device of an assignment's target, where they change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from torchwise.ide.analysis import FileAnalysis
from torchwise.ide.facts.index import FileFacts
from torchwise.ide.facts.markdown import Writer
from torchwise.ide.facts.merging import Route, routes
from torchwise.ide.facts.seen import LEADING, NOTHING, UNNAMED, Dims, Visit, common_shape, shape_text
from torchwise.source.span import Span

MAX_SHAPE = 44
"""Characters, past which the longest sizes are left to the hover."""


@dataclass(frozen=True)
class Hint:
    span: Span
    """The target. The label goes after it."""
    label: str
    _facts: FileFacts = field(repr=False, compare=False)
    _visits: Sequence[Visit] = field(repr=False, compare=False)

    @property
    def tooltip(self) -> str:
        """Markdown, written when asked for."""
        return Writer(self._facts, lambda span: None).variable(self.span, self._visits) or ""


def hints(analysis: FileAnalysis) -> list[Hint]:
    """In source order."""
    facts, found = analysis.facts, []
    for anchor, visits in facts.values() if facts else ():
        is_news = any(each.changes_shape or each.changes_device for visit in visits for each in visit.seen)
        if facts and is_news and (label := _label(visits)):
            found.append(Hint(facts.span(anchor), label, facts, visits))
    return sorted(found, key=lambda hint: hint.span[1:])


def _label(visits: Sequence[Visit]) -> str:
    """What holds for any caller, unless the visible ones agree on more. That is marked as an example."""
    own, callers = routes(visits)
    general, known = _describe([own] if own else [])
    example, more = _describe(callers)
    if more > known and (general or not _is_unchanged(own)):
        return f": e.g. {example}"
    return f": {general}" if general else ""


def _is_unchanged(route: Route | None) -> bool:
    seen = route.seen if route else []
    return bool(seen) and not any(each.changes_shape or each.changes_device for each in seen)


def _describe(found: Sequence[Route]) -> tuple[str, int]:
    """The text, and a measure of how much it says."""
    visits = [visit for route in found for visit in route.visits]
    seen = [each for visit in visits for each in visit.seen if each is not NOTHING]
    if not seen or not all(visit.seen for visit in visits) or any(each.kind.endswith("module") for each in seen):
        return "", 0
    parts, score = [], 0
    shape = reduce(common_shape, (each.shape for each in seen))
    if shape is not None and any(each.changes_shape for each in seen):
        sizes = sum(size not in (UNNAMED, LEADING) for size in shape)
        if sizes or not shape:
            parts.append(_short(shape))
            score += 2 * sizes + 2 * (not shape)
    on_gpu = [each.device for visit in visits if visit.world is None for each in visit.seen if each is not NOTHING]
    if on_gpu and all(on_gpu) and any(each.changes_device for each in seen):
        devices = list(dict.fromkeys(each.device.short for each in seen if each.device))
        is_open = any(visit.untried for visit in visits) and devices[0].startswith("cuda")
        parts.append("|".join(devices) + " if available" * is_open)
        score += 1
    return " ".join(parts), score


def _short(shape: Dims) -> str:
    sizes = [size.replace("self.", "").replace(" ", "") for size in shape]
    while len(shape_text(tuple(sizes))) > MAX_SHAPE and len(longest := max(sizes, key=len)) > 4:
        sizes[sizes.index(longest)] = UNNAMED
    return shape_text(tuple(sizes))
