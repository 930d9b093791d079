"""Lays out the text of a hover on an API."""

from __future__ import annotations

from torchwise.ide.cards.signatures import Signature
from torchwise.ide.cards.written import Card, Table
from torchwise.ide.markup import escaped, fenced
from torchwise.library.table import torch_version

MOST_OVERLOADS = 3


def of_card(card: Card, here: str | None) -> str:
    return _paragraphs(
        fenced(card.title.rstrip().splitlines(), "python"),
        here and f"**Here:** {here}",
        f"**{card.memory}.** {card.summary}" if card.memory else card.summary,
        f"**Pitfall:** {card.pitfall}",
        f"**Alternative:** {card.instead}",
        card.diagram and fenced(card.diagram.rstrip().splitlines(), "text"),
        _table(card.table, card.row) if card.table else None,
        fenced(card.example.rstrip().splitlines(), "python"),
    )


def of_facts(name: str, facts: dict[str, str], here: str | None, signature: Signature | None) -> str:
    overloads = list(signature.overloads) if signature else []
    if len(overloads) > MOST_OVERLOADS:
        overloads[MOST_OVERLOADS:] = [f"# and {len(overloads) - MOST_OVERLOADS} more"]
    return _paragraphs(
        fenced("\n".join(overloads or [name]).splitlines(), "python"),
        here and f"**Here:** {here}",
        escaped(" ".join(signature.summary.split())) if signature else None,
        "\n".join(f"- **{label}:** {text}" for label, text in facts.items()),
        f"*These facts are for torch {torch_version()}.*" if facts else None,
    )


def _paragraphs(*parts: str | None) -> str:
    return "\n\n".join(part for part in parts if part)


def _table(table: Table, current: str | None) -> str:
    lines = [["", *table.columns], [":--"] * (len(table.columns) + 1)]
    for code, cells in table.rows.items():
        row = [f"`{code}`", *cells]
        lines.append([f"**▸ {row[0]}**", *(f"**{cell}**" for cell in cells)] if code == current else row)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
