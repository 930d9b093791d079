"""What the client asks about a document: hover, inlay hints, completions and diagnostics."""

from __future__ import annotations

import re

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from torchwise.lsp.server import Server

_LINE_START = re.compile(r"[ \t]*(\w+)")


async def on_hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    from torchwise.ide.hover import hover

    analysed = await ls.analysed(params.text_document.uri, facts=True)
    if analysed is None:
        return None
    _, part, checked = analysed
    line, converter = params.position.line, ls.converter(checked)
    if line >= len(part.document.lines):
        return None
    formats = ls.supports("text_document.hover.content_format") or [types.MarkupKind.Markdown]
    kind = types.MarkupKind.Markdown if types.MarkupKind.Markdown in formats else types.MarkupKind.PlainText
    link = converter.link if kind == types.MarkupKind.Markdown else lambda span: None
    column = ls.positions.from_client(part.document.line_text(line + 1), params.position.character)
    found = hover(checked.analysis, part.first_line + line, column, link, ls.signatures)
    return types.Hover(types.MarkupContent(kind, found[1]), converter.location(found[0]).range) if found else None


async def on_inlay_hint(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    uri = params.text_document.uri
    asked_of = ls.find(uri)
    if asked_of is None:
        return []
    analysed = await ls.analysed(uri, follow_edits=True, facts=True) if ls.options.inlay_hints else None
    if analysed is None:
        return []
    buffer, part, checked = analysed
    if part.document.text != asked_of[1].document.text:  # An empty answer would make the hints flicker.
        raise JsonRpcException("The document has changed.", types.LSPErrorCodes.ContentModified.value)
    return ls.hints.answer(buffer, part, checked, params.range, ls.converter(checked))


def on_completion(ls: Server, params: types.CompletionParams) -> types.CompletionList:
    """Snippets are statements, so they are offered only for the first word of a line."""
    from torchwise.ide.snippets import snippets

    found, at = ls.find(params.text_document.uri), params.position
    text = found[1].document.line_text(at.line + 1) if found and ls.options.snippets else ""
    typed = _LINE_START.fullmatch(text[: ls.positions.from_client(text, at.character)])
    if typed is None:
        return types.CompletionList(is_incomplete=False, items=[])
    where = types.Range(types.Position(at.line, typed.start(1)), at)
    expands = ls.supports("text_document.completion.completion_item.snippet_support")
    # A client indents a snippet's lines itself, but inserts plain text as it is.
    indented = "\n" + text[: typed.start(1)]
    items = [
        types.CompletionItem(
            snippet.prefix,
            kind=types.CompletionItemKind.Snippet,
            detail=snippet.title,
            documentation=snippet.description,
            insert_text_format=types.InsertTextFormat.Snippet if expands else types.InsertTextFormat.PlainText,
            text_edit=types.TextEdit(where, snippet.body if expands else re.sub(r"\n(?=.)", indented, snippet.text)),
        )
        for snippet in snippets()
        if snippet.prefix[0] == typed[1][0].lower()
    ]
    return types.CompletionList(is_incomplete=False, items=items)


async def on_diagnostic(ls: Server, params: types.DocumentDiagnosticParams) -> types.DocumentDiagnosticReport:
    await ls.analysed(params.text_document.uri, follow_edits=True)
    found = ls.find(params.text_document.uri)
    if found is None:
        return types.RelatedFullDocumentDiagnosticReport(items=[])
    return ls.publisher.pull(found[0].document.path, found[1].uri, params.previous_result_id)
