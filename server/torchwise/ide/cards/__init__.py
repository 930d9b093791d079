"""What a hover says about a torch API: a written card, or else its measured facts."""

from __future__ import annotations

from torchwise.ide.cards import markdown, measured
from torchwise.ide.cards.signatures import Signature, Signatures
from torchwise.ide.cards.written import Card, cards

__all__ = ["Card", "Signature", "Signatures", "cards", "describe"]


def describe(name: str, *, here: str | None = None, signature: Signature | None = None) -> str | None:
    """Markdown for a dotted name as the analysis records it, or `None` if there is nothing to say.

    `here` is Markdown on what this very call does. A written card has a title of its own and ignores `signature`.
    """
    card = cards().get(name)
    if card is not None:
        return markdown.of_card(card, here)
    facts = measured.facts(name)
    if not facts and signature is None and not here:
        return None
    return markdown.of_facts(name, facts, here, signature)
