"""Writes the facts of a place as Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from torchwise.ide.anchors import Anchor
from torchwise.ide.facts.index import FileFacts
from torchwise.ide.facts.merging import Route, Row, routes
from torchwise.ide.facts.seen import (
    DEFAULT_OPTIONS,
    LEADING,
    LINK,
    NO_OTHER_GPU,
    NOTHING,
    UNNAMED,
    Fact,
    Visit,
    code,
    usual,
)
from torchwise.ide.markup import escaped, listed
from torchwise.library.process import NO_GPU
from torchwise.source.span import Span

Link = Callable[[Span], str | None]
MAX_VARIANTS = 3
MAX_LINES = 3
MAX_OWNER = 80
_LABELS = {
    "shape": "Shape",
    "dtype": "Dtype",
    "device": "Device",
    "layout": "Layout",
    "grad": "Grad",
    "memory": "Memory",
    "mode": "Mode",
    "left_behind": "`.to()` leaves behind",
}
_SIGNS = {UNNAMED: "an unknown size", LEADING: "any leading dimensions"}


class _Variant(NamedTuple):
    """What some of the callers bring."""

    row: Row
    routes: list[Route]


class Writer:
    def __init__(self, facts: FileFacts, link: Link) -> None:
        self._facts, self._link = facts, link

    def variable(self, span: Span, visits: Sequence[Visit]) -> str | None:
        """First what holds for any caller, then what the callers in this file add."""
        own, callers = routes(visits)
        callers.sort(key=self._line)
        general = {topic: row for topic in _LABELS if own and (row := own.row(topic))}
        news = {topic: found for topic in _LABELS if (found := self._news(topic, general.get(topic, []), callers))}
        if not general and not news:
            return None
        shown = [route for route in callers if any(route in each.routes for found in news.values() for each in found)]
        name, title = code(self._dotted(span)), self._title([own] if own else [], span)
        is_module = any(each.is_module for visit in visits for each in visit.seen)
        labels = {**_LABELS, "shape": "Weight shape"} if is_module else _LABELS
        parts = [
            f"{name}: {title}" if title else name,
            _bullets({labels[topic]: self._row(topic, row, span) for topic, row in general.items()}),
        ]
        if news:
            kind = "" if title else self._title(shown, span)
            parts.append(f"{_capital(self._via(shown))}:{f' {kind}' if kind else ''}")
            parts.append(
                _bullets({labels[topic]: self._variants(topic, found, shown, span) for topic, found in news.items()})
            )
        text = "\n\n".join(filter(None, parts))
        shapes = "".join(re.findall(r"[Ss]hape:\*\* (.*)", text))
        notes = [
            f"{code(sign)} is {meaning}." for sign, meaning in _SIGNS.items() if re.search(rf"[( ]\{sign}", shapes)
        ]
        notes += _assumptions([*([own] if own else []), *shown], shapes, text)
        return f"{text}\n\n*{' '.join(notes)}*" if notes else text

    def here(self, span: Span) -> str | None:
        """What the call whose name is at `span` does, in a sentence or two that follow "Here:"."""
        own, callers = routes(self._facts.calls_at(span))
        callers.sort(key=self._line)
        sentences, shown, shapes, last = [], [own] if own else [], "", ""
        for topic, opening in (("effect", "it"), ("shape", "the result has shape")):
            row = own.row(topic) if own else []
            found = [] if row and topic == "effect" else self._news(topic, row, callers)
            row = [] if last and found else row  # after one caller's effect, a bare shape would read as its own
            variants = [(f"{self._via(each.routes)}, ", each.row) for each in found[:MAX_VARIANTS]]
            for via, known in [*[("", row)] * bool(row), *variants]:
                if topic == "effect" or all(fact.short for _, facts in known for fact in facts):
                    text = self._row(topic, known, None)
                    shapes += text if topic == "shape" else ""
                    sentences.append(_capital(f"{'' if via == last else via}{opening} {text}."))
                    last = via
            shown += [route for each in found for route in each.routes]
        text = " ".join(sentences)
        return " ".join([text, *_assumptions(shown, shapes, text)]) if text else None

    def _dotted(self, span: Span) -> str:
        """An attribute with the names before it."""
        text = self._facts.file.document.line_text(span.line)[max(span.column - MAX_OWNER, 0) : span.end_column]
        return re.split(r"[^\w.]", text)[-1].lstrip(".")

    def _news(self, topic: str, general: Row, callers: Sequence[Route]) -> list[_Variant]:
        groups: dict[str, _Variant] = {}
        for route in callers:
            row = route.row(topic)
            if row and route.adds(topic, row, general):
                groups.setdefault(_gist(row), _Variant(row, [])).routes.append(route)
        return list(groups.values())

    def _variants(self, topic: str, found: Sequence[_Variant], shown: Sequence[Route], span: Span) -> str:
        if len(found) == 1 and len(found[0].routes) == len(shown):
            return self._row(topic, found[0].row, span)
        parts = [f"via {self._lines(each.routes)}, {self._row(topic, each.row, span)}" for each in found]
        return "; ".join([*parts[:MAX_VARIANTS], *["and others"] * (len(parts) > MAX_VARIANTS)])

    def _line(self, route: Route) -> int:
        return self._facts.span(route.via).line if route.via else 0

    def _lines(self, found: Sequence[Route]) -> str:
        anchors = list({self._line(route): route.via for route in found if route.via}.values())
        more = [f"{len(anchors) - MAX_LINES} more"] * (len(anchors) > MAX_LINES)
        return listed([*map(self._where, anchors[:MAX_LINES]), *more])

    def _via(self, found: Sequence[Route]) -> str:
        return f"when {'this file runs,' if found[0].visits[0].is_script else 'called'} via {self._lines(found)}"

    def _title(self, found: Sequence[Route], span: Span) -> str:
        if not all(route.visits[0].seen for route in found):
            return ""
        seen = [each for route in found for each in route.seen]
        kinds = sorted({each.kind for each in seen}, key=lambda kind: (kind == NOTHING.kind, kind))
        made = {each.made for each in seen if each is not NOTHING}
        origin = made.pop() if len(made) == 1 else None
        is_linked = origin is not None and self._is_elsewhere(origin, span)
        return listed(kinds, "or") + (f" from {self._where(origin)}" if origin and is_linked else "")

    def _row(self, topic: str, row: Row, span: Span | None) -> str:
        word, subject = "and" if topic == "left_behind" else "or", " it " if topic == "effect" else " "
        origins = {fact.at for _, facts in row for fact in facts}
        if span and len(row) > 1 and len(origins) == 1 and (origin := origins.pop()) and LINK not in _gist(row):
            return self._row(topic, row, None) + f" ({self._where(origin)})" * self._is_elsewhere(origin, span)
        (_, first), *others = (
            (world, listed([self._fact(fact, span) for fact in facts], word)) for world, facts in row
        )
        if not others:
            return first
        conditions = listed([usual(world) for world, _ in others])
        rest = {text for _, text in others}
        if len(rest) == 1:
            return f"{first} if {conditions}" + "".join(f", else{subject}{text}" for text in rest if text)
        unusual = [(f"with {code(world or '')}" if world != NO_GPU else "without CUDA", text) for world, text in others]
        return f"{first} if {conditions}" + "".join(f"; {when},{subject}{text}" for when, text in unusual if text)

    def _fact(self, fact: Fact, span: Span | None) -> str:
        if fact.at and LINK in fact.text:
            is_here = span is not None and not self._is_elsewhere(fact.at, span)
            return fact.text.replace(LINK, "this line" if is_here else self._where(fact.at))
        is_linked = span is not None and fact.at is not None and self._is_elsewhere(fact.at, span)
        return f"{fact.text} ({self._where(fact.at)})" if fact.at and is_linked else fact.text

    def _is_elsewhere(self, anchor: Anchor, span: Span) -> bool:
        return self._facts.span(anchor)[:2] != span[:2]

    def _where(self, anchor: Anchor) -> str:
        label, uri = escaped(self._facts.describe(anchor)), self._link(self._facts.span(anchor))
        return f"[{label}]({quote(uri, safe='%/:#?&=@,;+~!$*')})" if uri else label


def _gist(row: Row) -> str:
    """Equal for rows that differ only in their links."""
    return "\n".join(f"{world} {fact.text}" for world, facts in row for fact in facts)


def _bullets(rows: dict[str, str]) -> str:
    return "\n".join(f"- **{label}:** {text}" for label, text in rows.items())


def _assumptions(shown: Sequence[Route], shapes: str, text: str) -> list[str]:
    """Those that the text could rest on."""
    matters = {NO_OTHER_GPU: "CPU" in text, DEFAULT_OPTIONS: bool(re.search(r"[( ]\d+[,)]", shapes)) or "cuda" in text}
    provisos = dict.fromkeys(proviso for route in shown for each in route.seen for proviso in each.provisos)
    found = [proviso for proviso in provisos if matters.get(proviso, True)]
    return [f"This assumes that {listed(found)}."] if found else []


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
