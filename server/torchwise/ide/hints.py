"""Inlay hints: the shape and device of an assignment's target, where they change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from torchwise.ide.analysis import FileAnalysis
from torchwise.ide.facts.index import FileFacts
from torchwise.ide.facts.markdown import Writer
from torchwise.ide.facts.merging import Route, detail, routes
from torchwise.ide.facts.seen import (
    BATCHED,
    DEFAULT_OPTIONS,
    LEADING,
    NO_OTHER_GPU,
    NOTHING,
    UNNAMED,
    Dims,
    Visit,
    common_shape,
    shape_text,
)
from torchwise.source.span import Span

MAX_DEVICE = 22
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
    return f": e.g. {example}" if example and more > known else f": {general}" if general else ""


def _describe(found: Sequence[Route]) -> tuple[str, int]:
    """What changes on all of these routes, and a measure of how much is known there."""
    visits = [visit for route in found for visit in route.visits]
    seen = [each for visit in visits for each in visit.seen if each is not NOTHING]
    if not seen or not all(visit.seen for visit in visits) or any(each.is_module for each in seen):
        return "", 0
    parts, shape = [], reduce(common_shape, (each.shape for each in seen))
    is_telling = shape is not None and (not shape or not set(shape) <= {UNNAMED, LEADING})
    if shape is not None and is_telling and any(each.changes_shape for each in seen):
        parts.append(_short(shape))
    devices = _devices(visits) if any(each.changes_device for each in seen) else ""
    is_concrete = all(each.device and not each.device.is_vague for each in seen)
    score = (detail(shape) if parts and shape is not None else 0) + bool(devices) * (1 + is_concrete)
    return " ".join(filter(None, [*parts, devices])), score


def _devices(visits: Sequence[Visit]) -> str:
    """A plain `.cuda()` has no outcome on a machine without a GPU, so an unknown device there is left out."""
    seen = [(visit.world, each) for visit in visits for each in visit.seen if each is not NOTHING]
    names = dict.fromkeys(each.device.short if each.device else "" for world, each in seen if each.device or not world)
    if not all(0 < len(name) <= MAX_DEVICE for name in names):
        return ""
    provisos = {proviso for _, each in seen for proviso in each.provisos}
    is_open = bool(provisos - {BATCHED, DEFAULT_OPTIONS, NO_OTHER_GPU}) or (NO_OTHER_GPU in provisos and "cpu" in names)
    return "|".join([*names, *[LEADING] * is_open])


def _short(shape: Dims) -> str:
    sizes = [size.replace("self.", "").replace(" ", "") for size in shape]
    while len(shape_text(tuple(sizes))) > MAX_SHAPE and len(longest := max(sizes, key=len)) > 4:
        sizes[sizes.index(longest)] = UNNAMED
    return shape_text(tuple(sizes))
