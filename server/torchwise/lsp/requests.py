"""What the client asks: hover, code actions and code lenses."""

from __future__ import annotations

import asyncio

from lsprotocol import types

from torchwise.ide import actions, hover
from torchwise.ide.fixing import chosen_fix, fix_all
from torchwise.ide.verdicts import RUN_CODE
from torchwise.ide.workspace import Checked
from torchwise.lsp.pages import EXPLAIN
from torchwise.lsp.server import Server
from torchwise.lsp.sync import Buffer, Part
from torchwise.source.notebook import NotebookDocument

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.torchwise"


async def on_hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    analysed = await _analysed(ls, params.text_document.uri)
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


async def on_code_action(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    analysed = await _analysed(ls, params.text_document.uri)
    if analysed is None:
        return []
    buffer, part, checked = analysed
    only = params.context.only

    def wanted(kind: str) -> bool:
        return not only or any(f"{kind}.".startswith(prefix + ".") for prefix in only)

    offered = _quick_fixes(ls, params, buffer, part, checked) if wanted(QUICK_FIX) else []
    # Working out every fix is too much for each move of the cursor.
    asked = only or params.context.trigger_kind == types.CodeActionTriggerKind.Invoked
    if asked and wanted(FIX_ALL) and any(chosen_fix(finding, unsafe=False) for finding in checked.findings):
        path = buffer.document.path
        fixed = await asyncio.wrap_future(ls.scheduler.submit(lambda workspace: fix_all(workspace, path)))
        if fixed is not None and ls.scheduler.buffers.get(path) is buffer:
            edit = ls.converter(checked).rewrite(buffer, fixed)
            offered.append(types.CodeAction("Apply all safe torchwise fixes", FIX_ALL, edit=edit))
    return offered


def on_code_lens(ls: Server, params: types.CodeLensParams) -> list[types.CodeLens]:
    found = ls.find(params.text_document.uri)
    if found is None or not ls.options.confirm or isinstance(found[0].document, NotebookDocument):
        return []
    lenses = []
    for title, run in actions.lenses(found[0].document):
        start = types.Position(run.line - 1, 0)
        lenses.append(types.CodeLens(types.Range(start, start), _command(title, run, found[0])))
    return lenses


async def _analysed(ls: Server, uri: str) -> tuple[Buffer, Part, Checked] | None:
    found = ls.find(uri)
    checked = await ls.scheduler.current(found[0]) if found else None
    return (*found, checked) if found and checked else None


def _quick_fixes(
    ls: Server, params: types.CodeActionParams, buffer: Buffer, part: Part, checked: Checked
) -> list[types.CodeAction]:
    converter, can_show = ls.converter(checked), bool(ls.supports("window.show_document.support"))
    offered: list[types.CodeAction] = []
    for finding in ls.shown(buffer.document.path, checked):
        if finding.code == RUN_CODE or buffer.part_at(finding.span.line)[0] is not part:
            continue
        diagnostic = converter.diagnostic(finding)
        touched = diagnostic.range.start <= params.range.end and params.range.start <= diagnostic.range.end
        listed = any((d.code, d.range) == (diagnostic.code, diagnostic.range) for d in params.context.diagnostics)
        if not (touched or listed):
            continue
        for action in actions.actions(buffer.document, finding, confirm=ls.options.confirm, explain=can_show):
            entry = types.CodeAction(action.title, QUICK_FIX, [diagnostic])
            if isinstance(action.effect, tuple):
                entry.edit = converter.workspace_edit(action.effect)
            else:
                entry.command = _command(action.title, action.effect, buffer)
            repeated = any((o.title, o.edit, o.command) == (entry.title, entry.edit, entry.command) for o in offered)
            if (entry.edit or entry.command) and not repeated:
                # With two preferred fixes, an editor's "auto fix" would stop to ask.
                entry.is_preferred = action.preferred and not any(other.is_preferred for other in offered)
                offered.append(entry)
    return offered


def _command(
    title: str, effect: actions.Confirm | actions.InsertCell | actions.Explain, buffer: Buffer
) -> types.Command:
    if isinstance(effect, actions.Explain):
        return types.Command(title, EXPLAIN, arguments=[effect.code])
    part, line = buffer.part_at(effect.line)
    if isinstance(effect, actions.InsertCell):
        return types.Command(title, "torchwise.insertCell", arguments=[{"uri": part.uri, "text": effect.text}])
    return types.Command(
        title, "torchwise.confirm", arguments=[{"uri": part.uri, "line": line, "flagged": effect.flagged}]
    )
