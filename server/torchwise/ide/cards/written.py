"""The written cards, read from `topics/*.toml`.

A topic holds `[[card]]` entries with the fields of `Card`, and the `[table.NAME]` entries that they point to.
Text is Markdown.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torchwise.project.settings import parse_toml

TOPICS = Path(__file__).with_name("topics")


@dataclass(frozen=True)
class Table:
    """Compares APIs that are mistaken for each other."""

    name: str
    columns: list[str]
    """The headings after the first column, which has none."""
    rows: dict[str, list[str]]
    """By the code in the first column."""


@dataclass(frozen=True)
class Card:
    names: list[str]
    """As the analysis records them."""
    title: str
    summary: str
    pitfall: str
    instead: str
    example: str
    """A doctest that assumes `torch`, `nn`, `F`, `np`, `DataLoader` and `Dataset`."""
    memory: str | None = None
    """Whether the result shares or copies, in a word or three."""
    diagram: str | None = None
    table: Table | None = None
    row: str | None = None
    """Its own row of the table."""
    gpus: int = 0
    """How many the example needs."""


@cache
def cards() -> dict[str, Card]:
    topics: list[Any] = [parse_toml(path.read_text(encoding="utf-8")) for path in sorted(TOPICS.glob("*.toml"))]
    tables = {name: Table(name, **fields) for topic in topics for name, fields in topic.get("table", {}).items()}
    found = {}
    for topic in topics:
        for fields in topic["card"]:
            table, row = fields.pop("siblings", (None, None))
            card = Card(**fields, table=tables[table] if table else None, row=row)
            found.update(dict.fromkeys(card.names, card))
    return found
