"""Lays out the text of a hover on an API."""

from __future__ import annotations

import re

from torchwise.ide.cards.signatures import Signature
from torchwise.ide.cards.written import Card, Table
from torchwise.library.table import torch_version

MOST_OVERLOADS = 3

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#!$@]|:(?=//)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")


def of_card(card: Card, here: str | None) -> str:
    return _paragraphs(
        _fenced(card.title, "python"),
        here and f"**Here:** {here}",
        f"**{card.memory}.** {card.summary}" if card.memory else card.summary,
        f"**Pitfall:** {card.pitfall}",
        f"**Alternative:** {card.instead}",
        card.diagram and _fenced(card.diagram, "text"),
        _table(card.table, card.row) if card.table else None,
        _fenced(card.example, "python"),
    )


def of_facts(name: str, facts: dict[str, str], here: str | None, signature: Signature | None) -> str:
    overloads = list(signature.overloads) if signature else []
    if len(overloads) > MOST_OVERLOADS:
        overloads[MOST_OVERLOADS:] = [f"# and {len(overloads) - MOST_OVERLOADS} more"]
    return _paragraphs(
        _fenced("\n".join(overloads) or name, "python"),
        here and f"**Here:** {here}",
        _escaped(signature.summary) if signature else None,
        "\n".join(f"- **{label}:** {text}" for label, text in facts.items()),
        f"*These facts are for torch {torch_version()}.*" if facts else None,
    )


def _paragraphs(*parts: str | None) -> str:
    return "\n\n".join(part for part in parts if part)


def _fenced(code: str, language: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _table(table: Table, current: str | None) -> str:
    lines = [["", *table.columns], [":--"] * (len(table.columns) + 1)]
    for code, cells in table.rows.items():
        row = [f"`{code}`", *cells]
        lines.append([f"**▸ {row[0]}**", *(f"**{cell}**" for cell in cells)] if code == current else row)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
