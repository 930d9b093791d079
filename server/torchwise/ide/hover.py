"""Hover cards, read from `cards.toml` and shown only on names that are proven to be the library's."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torchwise.ide.analysis import FileAnalysis
from torchwise.ide.facts.markdown import Link, Writer
from torchwise.project.settings import parse_toml
from torchwise.source.span import Span


@dataclass(frozen=True)
class Card:
    names: list[str]
    title: str
    memory: str
    """Whether the result shares or copies, in a word or three."""
    summary: str
    pitfall: str
    instead: str
    example: str
    cuda: bool = False

    @property
    def markdown(self) -> str:
        return (
            f"`{self.title}`\n\n**{self.memory}.** {self.summary}\n\n**Pitfall:** {self.pitfall}\n\n"
            f"**Alternative:** {self.instead}\n\n```python\n{self.example}```"
        )


@cache
def cards() -> dict[str, Card]:
    entries: Any = parse_toml(Path(__file__).with_name("cards.toml").read_text(encoding="utf-8"))["card"]
    return {name: card for card in (Card(**entry) for entry in entries) for name in card.names}


def hover(analysis: FileAnalysis, line: int, column: int, link: Link = lambda span: None) -> tuple[Span, str] | None:
    """The name at a position and its Markdown. `link` gives the URI that opens a span."""
    facts, parts = analysis.facts, []
    uses = [use for use in analysis.apis if use.span[1:3] <= (line, column) < use.span[3:5] and use.name in cards()]
    span = max((use.span for use in uses), default=None)
    if facts and (found := facts.value_at(line, column)) and (text := Writer(facts, link).variable(*found)):
        span = found[0]
        parts.append(text)
    if facts and span and (here := Writer(facts, link).here(span)):
        parts.append(here)
    parts += dict.fromkeys(cards()[use.name].markdown for use in uses if use.span == span)
    return (span, "\n\n---\n\n".join(parts)) if span and parts else None
