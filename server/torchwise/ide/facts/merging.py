"""What holds at a place that was reached several times: on loop turns, from callers and on both machines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from torchwise.ide.anchors import Anchor
from torchwise.ide.facts.seen import LEADING, NOTHING, UNNAMED, Dims, Fact, Seen, Visit, code, common_shape, shape_text

MAX_ALTERNATIVES = 3
MAX_LEFT_BEHIND = 6
Alternatives = tuple[Fact, ...]
"""One of these holds. Empty for unknown."""
Row = list[tuple[str | None, Alternatives]]
"""The facts of the first world, and then those of each world that differs. Empty for unknown."""


@dataclass(frozen=True, eq=False)
class Route:
    """The visits of a place by way of one call, one for each world that reached it."""

    via: Anchor | None
    visits: Sequence[Visit]

    @property
    def seen(self) -> list[Seen]:
        return [each for visit in self.visits for each in visit.seen]

    def row(self, topic: str) -> Row:
        """`topic` is a field of `Seen`. Only a device, and what a move does, are worth knowing for one machine."""
        found = [
            (visit.world, _read(topic, [each for each in visit.seen if each is not NOTHING])) for visit in self.visits
        ]
        if not all(facts for _, facts in (found[:1] if topic in ("device", "effect") else found)):
            return []
        first = _texts(found[0][1])
        return [found[0], *((world, facts) for world, facts in found[1:] if _texts(facts) != first)]

    def adds(self, topic: str, row: Row, general: Row) -> bool:
        """Whether this caller says more than holds for any. One that has no caller itself often only rewords it."""
        if [(world, _texts(facts)) for world, facts in row] == [(world, _texts(facts)) for world, facts in general]:
            return False
        if topic == "shape":
            return not general or _detail(row) > _detail(general)
        if topic == "memory" and general:
            return False
        return not all(fact.is_vague for _, facts in row for fact in facts)


def routes(visits: Sequence[Visit]) -> tuple[Route | None, list[Route]]:
    """What holds for any caller, and what holds for each visible one. The script's calls stand for the others."""
    grouped: dict[tuple[Anchor | None, bool], list[Visit]] = {}
    for visit in visits:
        grouped.setdefault((visit.via, visit.is_script), []).append(visit)
    own = next((Route(None, found) for (via, _), found in grouped.items() if via is None), None)
    has_script = any(via is not None and is_script for via, is_script in grouped)
    return own, [Route(via, found) for (via, is_script), found in grouped.items() if via and is_script == has_script]


def detail(dims: Sequence[str]) -> int:
    """How much a shape says: a number more than a name, a name more than an unknown size."""
    weights = (0 if size == LEADING else 1 if size == UNNAMED else 4 if size.isdecimal() else 3 for size in dims)
    return sum(weights) + (LEADING not in dims)


def _detail(row: Row) -> int:
    return max(detail(fact.dims) for _, facts in row for fact in facts)


def _read(topic: str, seen: Sequence[Seen]) -> Alternatives:
    if topic == "shape":
        return tuple(map(_shape_fact, _shapes(seen)))
    if topic == "left_behind":
        names = [_texts(each.left_behind) for each in seen]
        found = [fact for each in seen[:1] for fact in each.left_behind if all(fact.text in other for other in names)]
        return (*found[:MAX_LEFT_BEHIND], *[Fact("more")] * (len(found) > MAX_LEFT_BEHIND))
    by_text: dict[str, Fact] = {}
    for each in seen:
        if (fact := getattr(each, topic)) is None:
            return ()
        by_text.setdefault(fact.short or fact.text, fact)
    return tuple(by_text.values()) if len(by_text) <= MAX_ALTERNATIVES else ()


def _shapes(seen: Sequence[Seen]) -> list[Dims]:
    shapes = list(dict.fromkeys(each.shape for each in seen))
    if len(shapes) > MAX_ALTERNATIVES or any(shape is None or UNNAMED in shape for shape in shapes):
        shapes = [reduce(common_shape, shapes)]
    return [shape for shape in shapes if shape is not None]


def _shape_fact(dims: Dims) -> Fact:
    if dims and set(dims) == {UNNAMED}:
        return Fact(f"{len(dims)} dimension{'s' * (len(dims) > 1)}", dims=dims)
    return Fact(code(shape_text(dims)) + ", a scalar" * (not dims), short=shape_text(dims), dims=dims)


def _texts(facts: Alternatives) -> set[str]:
    return {fact.short or fact.text for fact in facts}
