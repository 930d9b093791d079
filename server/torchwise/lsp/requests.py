"""What the client asks about a document: hover, inlay hints, completions and diagnostics."""

from __future__ import annotations

import re

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from torchwise.ide.workspace import Checked
from torchwise.lsp.server import Server
from torchwise.lsp.sync import Buffer, Part
from torchwise.source.shifts import Shift

_LINE_START = re.compile(r"[ \t]*(\w+)")
_OUTDATED = "(From before the latest change, which is still being analysed.)"


async def on_hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    uri, at = params.text_document.uri, params.position
    if (found := ls.find(uri)) and (earlier := _earlier_facts(ls, *found, at)):
        return _hover(ls, found[1], at, *earlier)
    analysed = await ls.analysed(uri, facts=True)
    return _hover(ls, analysed[1], at, analysed[2]) if analysed else None


def _earlier_facts(ls: Server, buffer: Buffer, part: Part, at: types.Position) -> tuple[Checked, int] | None:
    """While a large file is analysed: its last facts, and the line as they number it, unless that line was edited."""
    path = buffer.document.path
    checked = ls.scheduler.last_detailed.get(path)
    if checked is None or not ls.scheduler.is_busy_with_large(path, facts=True):
        return None
    line = part.first_line + at.line
    offset = Shift.between(buffer.document.lines, checked.analysis.document.lines).offset(line, line)
    return None if offset is None else (checked, line + offset)


def _hover(
    ls: Server, part: Part, at: types.Position, checked: Checked, earlier_line: int | None = None
) -> types.Hover | None:
    from torchwise.ide.hover import hover

    if at.line >= len(part.document.lines):
        return None
    line, converter = part.first_line + at.line, ls.converter(checked)
    formats = ls.supports("text_document.hover.content_format") or [types.MarkupKind.Markdown]
    kind = types.MarkupKind.Markdown if types.MarkupKind.Markdown in formats else types.MarkupKind.PlainText
    link = converter.link if kind == types.MarkupKind.Markdown and earlier_line is None else lambda span: None
    column = ls.positions.from_client(part.document.line_text(at.line + 1), at.character)
    found = hover(checked.analysis, earlier_line or line, column, link, ls.warmer.signatures)
    if found is None:
        return None
    span, text = found
    if earlier_line is not None:
        span, text = span._replace(line=line, end_line=line), f"{text}\n\n{_OUTDATED}"
    return types.Hover(types.MarkupContent(kind, text), converter.location(span).range)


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
    # A draft will do only if the client can be told to ask again.
    await ls.analysed(params.text_document.uri, follow_edits=True, draft=ls.publisher.can_refresh)
    found = ls.find(params.text_document.uri)
    if found is None:
        return types.RelatedFullDocumentDiagnosticReport(items=[])
    return ls.publisher.pull(found[0].document.path, found[1].uri, params.previous_result_id)
