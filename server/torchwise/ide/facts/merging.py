"""What holds at a place that was reached several times: on loop turns, from callers and on both machines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from torchwise.ide.anchors import Anchor
from torchwise.ide.facts.seen import NOTHING, UNNAMED, Dims, Fact, Seen, Visit, code, common_shape, shape_text
from torchwise.library.process import NO_GPU

MAX_ALTERNATIVES = 3
Alternatives = tuple[Fact, ...]
"""One of these holds. Empty for unknown."""
Row = list[tuple[str | None, Alternatives]]
"""For each world that differs from the first, which stands first."""


@dataclass(frozen=True)
class Route:
    """The visits of a place by way of one call, one for each world that reached it."""

    via: Anchor | None
    visits: Sequence[Visit]

    @property
    def seen(self) -> list[Seen]:
        return [each for visit in self.visits for each in visit.seen]

    def row(self, read: Callable[[Sequence[Seen]], Alternatives]) -> Row:
        found = [(visit.world, read([each for each in visit.seen if each is not NOTHING])) for visit in self.visits]
        if not any(facts for _, facts in found):
            return []
        first = _texts(found[0][1])
        return [found[0], *((world, facts) for world, facts in found[1:] if _texts(facts) != first)]

    def topic(self, name: str) -> Row:
        return self.row(lambda seen: _alternatives([getattr(each, name) for each in seen]))

    def shapes(self) -> Row:
        return self.row(lambda seen: tuple(map(_shape_fact, shapes_of(seen))))


def routes(visits: Sequence[Visit]) -> tuple[Route | None, list[Route]]:
    """What holds for any caller, and what holds for each visible one. The script's calls stand for the others."""
    grouped: dict[tuple[Anchor | None, bool], list[Visit]] = {}
    for visit in visits:
        grouped.setdefault((visit.via, visit.is_script), []).append(visit)
    own = next((Route(None, found) for (via, _), found in grouped.items() if via is None), None)
    has_script = any(via is not None and is_script for via, is_script in grouped)
    return own, [Route(via, found) for (via, is_script), found in grouped.items() if via and is_script == has_script]


def shapes_of(seen: Sequence[Seen]) -> list[Dims]:
    shapes = list(dict.fromkeys(each.shape for each in seen))
    if len(shapes) > MAX_ALTERNATIVES or any(shape is None or UNNAMED in shape for shape in shapes):
        shapes = [reduce(common_shape, shapes)]
    return [shape for shape in shapes if shape is not None]


def _shape_fact(dims: Dims) -> Fact:
    if dims and set(dims) == {UNNAMED}:
        return Fact(f"{len(dims)} dimension{'s' * (len(dims) > 1)}")
    return Fact(code(shape_text(dims)) + ", a scalar" * (not dims), short=shape_text(dims))


def _alternatives(facts: Sequence[Fact | None]) -> Alternatives:
    known = [fact for fact in facts if fact is not None]
    by_text: dict[str, Fact] = {}
    for fact in known:
        by_text.setdefault(fact.text, fact)
    return tuple(by_text.values()) if len(known) == len(facts) and len(by_text) <= MAX_ALTERNATIVES else ()


def _texts(facts: Alternatives) -> set[str]:
    return {fact.text for fact in facts}


def condition(world: str | None) -> str:
    return "without a GPU" if world == NO_GPU else f"with {code(world or '')}"


def opposite(world: str | None) -> str:
    return "if a GPU is available" if world == NO_GPU else f"without {code(world or '')}"
