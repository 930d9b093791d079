"""A hover: what is known of the variable at a position, and the card of the API that is named there."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchwise.ide.analysis import ApiUse, FileAnalysis
from torchwise.ide.facts.imported import imported_at
from torchwise.ide.facts.markdown import Link, Writer
from torchwise.source.span import Span

if TYPE_CHECKING:
    from torchwise.ide.cards import Signatures


def hover(
    analysis: FileAnalysis,
    line: int,
    column: int,
    link: Link = lambda span: None,
    signatures: Signatures | None = None,
) -> tuple[Span, str] | None:
    """The name at a position and its Markdown. `link` gives the URI that opens a span. Never blocks."""
    facts, uses = analysis.facts, _apis_at(analysis, line, column)
    writer = Writer(facts, link) if facts else None
    span, parts = uses[0].span if uses else None, []
    if facts and writer and (found := facts.value_at(line, column)) and (text := writer.variable(*found)):
        span, parts = found[0], [text]
    if span is not None and uses:
        # In a helper that takes both, `to` is a tensor's and a Module's, and the sentence could be about either.
        here = writer.here(span) if writer and len(uses) == 1 and not parts else None
        parts += dict.fromkeys(filter(None, (_card(analysis, use.name, here, signatures) for use in uses)))
    return (span, "\n\n---\n\n".join(parts)) if span and parts else None


def _apis_at(analysis: FileAnalysis, line: int, column: int) -> list[ApiUse]:
    uses = [use for use in analysis.apis if use.span.line == line and use.span.column <= column < use.span.end_column]
    found = imported_at(analysis.facts.file, line, column) if analysis.facts and not uses else None
    return [ApiUse(*found)] if found else uses


def _card(analysis: FileAnalysis, name: str, here: str | None, signatures: Signatures | None) -> str | None:
    from torchwise.ide.cards import cards, describe

    wants_signature = signatures is not None and name not in cards()
    signature = signatures.get(name, analysis.site_packages) if signatures and wants_signature else None
    return describe(name, here=here, signature=signature)
