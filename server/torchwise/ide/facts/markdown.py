"""Writes the facts of a place as Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from urllib.parse import quote

from torchwise.ide.anchors import Anchor
from torchwise.ide.facts.index import FileFacts
from torchwise.ide.facts.merging import Alternatives, Route, Row, condition, opposite, routes
from torchwise.ide.facts.seen import LEADING, LINK, NOTHING, UNNAMED, Fact, Seen, Visit, code, listed
from torchwise.library.process import NO_GPU
from torchwise.source.span import Span

Link = Callable[[Span], str | None]
MAX_ROUTES = 2
MAX_LEFT_BEHIND = 6
_TOPICS = {"dtype": "Dtype", "device": "Device", "layout": "Layout", "grad": "Grad", "memory": "Memory", "mode": "Mode"}
_BEHIND = "`.to()` leaves behind"


class Writer:
    def __init__(self, facts: FileFacts, link: Link) -> None:
        self._facts, self._link = facts, link

    def variable(self, span: Span, visits: Sequence[Visit]) -> str | None:
        own, callers = routes(visits)
        name = self._facts.file.text(span)
        general = self._rows(own, span) if own else {}
        plain = self._rows(own, None) if own else {}
        title = self._title(own, span) if own else ""
        sections: dict[tuple[str, ...], tuple[str, list[Route]]] = {}
        for route in sorted(callers, key=self._line):
            kind, rows = self._title(route, span), self._rows(route, span)
            news = {topic: text for topic, text in self._rows(route, None).items() if plain.get(topic) != text}
            if news and kind:
                text = ("" if title else f"{kind}\n") + _bullets({topic: rows[topic] for topic in news})
                sections.setdefault(tuple(news.values()), (text, []))[1].append(route)
        if not general and not sections:
            return None
        parts = [f"{code(name)}: {title}" if title else code(name), _bullets(general)]
        for text, found in list(sections.values())[:MAX_ROUTES]:
            parts.append(f"{_capital(self._via(found))}:{' ' if not title else chr(10)}{text}")
        if len(sections) > MAX_ROUTES:
            parts.append(f"Other calls in this file bring {len(sections) - MAX_ROUTES} more variants.")
        shown = [*([own] if own else []), *(found[0] for _, found in sections.values())]
        return "\n\n".join(filter(None, [*parts, _footnote(shown, "\n".join(parts))]))

    def here(self, span: Span) -> str | None:
        """What the call whose name is at `span` does, in a sentence or two that follow "Here:"."""
        own, callers = routes(self._facts.calls_at(span))
        if own and (own.topic("effect") or not any(route.topic("effect") for route in callers)):
            return self._sentence("", own)
        groups: dict[str, list[Route]] = {}
        for route in sorted(callers, key=self._line):
            groups.setdefault(self._sentence("", route) or "", []).append(route)
        found = [self._sentence(self._via(group), group[0]) for text, group in groups.items() if text]
        return " ".join(filter(None, found[:MAX_ROUTES])) or None

    def _sentence(self, opening: str, route: Route) -> str | None:
        effect, shape = self._row(route.topic("effect"), None, " it "), self._row(route.shapes(), None)
        if shape and shape[0].isdigit():
            shape = ""
        untried = listed([opposite(world) for world in route.visits[0].untried])
        opening = "".join(f"{part}, " for part in (opening, untried) if part)
        if not effect:
            return _capital(f"{opening}the result has shape {shape}.") if shape else None
        return _capital(f"{opening}it {effect}.") + (f" The result has shape {shape}." if shape else "")

    def _line(self, route: Route) -> int:
        return self._facts.span(route.via).line if route.via else 0

    def _via(self, found: Sequence[Route]) -> str:
        lines = list({self._line(route): self._where(route.via) for route in found if route.via}.values())
        lines[3:] = [f"{len(lines) - 3} more"] if len(lines) > 3 else []
        return f"when {'this file runs and ' * found[0].visits[0].is_script}{listed(lines, 'or')} leads here"

    def _title(self, route: Route, span: Span) -> str:
        if not all(visit.seen for visit in route.visits[:1]):
            return ""
        seen = route.seen
        kinds = sorted({each.kind for each in seen}, key=lambda kind: (kind == NOTHING.kind, kind))
        made = {each.made for each in seen if each is not NOTHING}
        origin = made.pop() if len(made) == 1 else None
        return listed(kinds, "or") + (f" from {self._where(origin)}" if self._is_elsewhere(origin, span) else "")

    def _rows(self, route: Route, span: Span | None) -> dict[str, str]:
        """Without a span they have no trailing links, for comparing."""
        rows = {"Shape": self._row(route.shapes(), span)}
        rows |= {label: self._row(route.topic(topic), span) for topic, label in _TOPICS.items()}
        rows[_BEHIND] = self._row(route.row(_left_behind), span, word="and")
        return {label: text for label, text in rows.items() if text}

    def _row(self, row: Row, span: Span | None, subject: str = " ", word: str = "or") -> str:
        texts = [(world, listed([self._fact(fact, span) for fact in facts], word)) for world, facts in row]
        if not texts:
            return ""
        (_, first), others = texts[0], texts[1:]
        unknown = [opposite(world) for world, text in others if not text]
        known = [(world, text) for world, text in others if text]
        if not first:
            return "; ".join(f"{text} {condition(world)}" for world, text in known)
        if known and known[0][0] == NO_GPU and not unknown:
            otherwise = known[0][1]
            flags = [code(world or "") for world, text in known[1:] if text == otherwise]
            unless = f" and {listed(flags, 'or')} is not given" if flags else ""
            rest = [f"; {condition(world)},{subject}{text}" for world, text in known[1:] if text != otherwise]
            return f"{first} {opposite(NO_GPU)}{unless}, else{subject}{otherwise}{''.join(rest)}"
        rest = [f"; {condition(world)},{subject}{text}" for world, text in known]
        return " ".join([first, *([listed(unknown)] if unknown else [])]) + "".join(rest)

    def _fact(self, fact: Fact, span: Span | None) -> str:
        if LINK in fact.text and fact.at:
            return fact.text.replace(LINK, self._where(fact.at))
        return f"{fact.text} ({self._where(fact.at)})" if span and self._is_elsewhere(fact.at, span) else fact.text

    def _is_elsewhere(self, anchor: Anchor | None, span: Span) -> bool:
        return anchor is not None and self._facts.span(anchor)[:2] != span[:2]

    def _where(self, anchor: Anchor | None) -> str:
        if anchor is None:
            return ""
        label, uri = _escaped(self._facts.describe(anchor)), self._link(self._facts.span(anchor))
        return f"[{label}]({quote(uri, safe='%/:#?&=@,;+~!$*')})" if uri else label


def _left_behind(seen: Sequence[Seen]) -> Alternatives:
    """Those that every visit agrees on."""
    names = [{fact.text for fact in each.left_behind} for each in seen]
    found = [fact for each in seen[:1] for fact in each.left_behind if all(fact.text in other for other in names)]
    return (*found[:MAX_LEFT_BEHIND], *[Fact("more")] * (len(found) > MAX_LEFT_BEHIND))


def _bullets(rows: dict[str, str]) -> str:
    return "\n".join(f"- **{label}:** {text}" for label, text in rows.items())


def _footnote(shown: Sequence[Route], text: str) -> str:
    shapes = "".join(re.findall(r"\*\*Shape:\*\* (.*)", text))
    legend = {UNNAMED: "an unknown size", LEADING: "any leading dimensions"}
    notes = [f"{code(sign)} is {meaning}." for sign, meaning in legend.items() if re.search(rf"[( ]\{sign}", shapes)]
    untried = dict.fromkeys(world for route in shown for visit in route.visits for world in visit.untried)
    notes += [f"This holds {listed([opposite(world) for world in untried])}."] if untried else []
    return f"*{' '.join(notes)}*" if notes else ""


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|~$])", r"\\\1", " ".join(text.split()))
