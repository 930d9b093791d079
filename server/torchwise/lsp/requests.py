"""What the client asks about a document: hover and diagnostics."""

from __future__ import annotations

from lsprotocol import types

from torchwise.ide import hover
from torchwise.lsp.server import Server


async def on_hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    analysed = await ls.analysed(params.text_document.uri)
    if analysed is None:
        return None
    _, part, checked = analysed
    line = params.position.line
    if line >= len(part.document.lines):
        return None
    column = ls.positions.from_client(part.document.line_text(line + 1), params.position.character)
    found = hover.hover(checked.analysis, part.first_line + line, column)
    if found is None:
        return None
    formats = ls.supports("text_document.hover.content_format") or [types.MarkupKind.Markdown]
    kind = types.MarkupKind.Markdown if types.MarkupKind.Markdown in formats else types.MarkupKind.PlainText
    return types.Hover(types.MarkupContent(kind, found[1]), ls.converter(checked).location(found[0]).range)


async def on_diagnostic(ls: Server, params: types.DocumentDiagnosticParams) -> types.DocumentDiagnosticReport:
    await ls.analysed(params.text_document.uri, follow_edits=True)
    found = ls.find(params.text_document.uri)
    if found is None:
        return types.RelatedFullDocumentDiagnosticReport(items=[])
    return ls.publisher.pull(found[0].document.path, found[1].uri, params.previous_result_id)
