"""The lightbulb, fix-all and the code lenses."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path

from lsprotocol import types

from torchwise.ide import actions
from torchwise.ide.carrying import moved_finding
from torchwise.ide.fixing import chosen_fix, fix_all
from torchwise.ide.verdicts import RUN_CODE
from torchwise.ide.workspace import Checked, Workspace
from torchwise.lsp.commands import EXPLAIN_RULE
from torchwise.lsp.links import SHOW_RULE
from torchwise.lsp.server import Server
from torchwise.lsp.sync import Buffer, Part
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.shifts import Shift

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.torchwise"
FIX_NOTEBOOK = f"notebook.{FIX_ALL}"
KINDS = [QUICK_FIX, FIX_ALL, FIX_NOTEBOOK]


async def on_code_action(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    uri, only = params.text_document.uri, params.context.only

    def wanted(kind: str) -> bool:
        return not only or any(f"{kind}.".startswith(prefix + ".") for prefix in only)

    # A client asks by itself whenever the cursor moves, and again when a squiggle appears under it.
    is_idle = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic and not params.context.diagnostics
    is_skipped = is_idle and (found := ls.find(uri)) and ls.scheduler.is_busy_with_large(found[0].document.path)
    analysed = None
    if wanted(QUICK_FIX) and not is_skipped:
        if not is_idle:
            ls.scheduler.hurry()
        analysed = _earlier_findings(ls, uri, params.range) or await ls.analysed(uri, draft=True)
    offered = _quick_fixes(ls, params, *analysed) if analysed else []
    # Working out every fix is too much for each move of the cursor.
    if only or params.context.trigger_kind == types.CodeActionTriggerKind.Invoked:
        for kind in filter(wanted, (FIX_ALL, FIX_NOTEBOOK)):
            offered += await _fix_all(ls, uri, kind)
    return offered


def _earlier_findings(ls: Server, uri: str, where: types.Range) -> tuple[Buffer, Part, Checked] | None:
    """While a large file is analysed: the findings on show there, unless the edit touches them or those lines."""
    found = ls.find(uri)
    if found is None or not ls.scheduler.is_busy_with_large(path := found[0].document.path):
        return None
    (buffer, part), checked = found, ls.scheduler.results[path].checked
    assert checked is not None
    shift = Shift.between(checked.analysis.document.lines, buffer.document.lines)
    first, last = part.first_line + where.start.line, part.first_line + where.end.line
    back = shift.reversed().offset(first, last)
    if back is None:
        return None
    there = [f for f in checked.findings if f.span.line <= last + back and first + back <= f.span.end_line]
    moved = [now for finding in there if (now := moved_finding(finding, shift))]
    return (buffer, part, replace(checked, findings=moved)) if len(moved) == len(there) else None


async def _fix_all(ls: Server, uri: str, kind: str) -> list[types.CodeAction]:
    """On save, VS Code asks for all of a notebook's cells at once. So a cell's own action edits only that cell."""
    while analysed := await ls.analysed(uri, follow_edits=True):
        buffer, part, checked = analysed
        cell = buffer.document.locate(part.first_line)[0]
        within = cell if kind == FIX_ALL else None
        fixes = filter(None, (chosen_fix(finding, unsafe=False) for finding in checked.findings))
        has_work = any(within is None or actions.lies_in(fix, buffer.document, within) for fix in fixes)
        if (kind == FIX_NOTEBOOK and cell is None) or not has_work:
            break
        job = partial(_fixed, buffer.document.path, within)
        fixed = await asyncio.wrap_future(ls.scheduler.submit(job))
        if ls.scheduler.buffers.get(buffer.document.path) is buffer:
            title = "Apply all safe torchwise fixes" + (" in this cell" if within else "")
            return [types.CodeAction(title, kind, edit=ls.converter(checked).rewrite(buffer, fixed))] if fixed else []
    return []


def _fixed(path: Path, cell: int | None, workspace: Workspace) -> Document | None:
    return fix_all(workspace, path) if cell is None else actions.fix_cell(workspace, path, cell)


def on_code_lens(ls: Server, params: types.CodeLensParams) -> list[types.CodeLens]:
    found = ls.find(params.text_document.uri)
    if found is None or not ls.options.confirm or isinstance(found[0].document, NotebookDocument):
        return []
    lenses = []
    for title, run in actions.lenses(found[0].document):
        start = types.Position(run.line - 1, 0)
        lenses.append(types.CodeLens(types.Range(start, start), _command(ls, title, run, found[0])))
    return lenses


def _quick_fixes(
    ls: Server, params: types.CodeActionParams, buffer: Buffer, part: Part, checked: Checked
) -> list[types.CodeAction]:
    converter, can_show = (
        ls.converter(checked),
        ls.options.commands or bool(ls.supports("window.show_document.support")),
    )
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
                entry.command = _command(ls, action.title, action.effect, buffer)
            repeated = any((o.title, o.edit, o.command) == (entry.title, entry.edit, entry.command) for o in offered)
            if (entry.edit or entry.command) and not repeated:
                # With two preferred fixes, an editor's "auto fix" would stop to ask.
                entry.is_preferred = action.preferred and not any(other.is_preferred for other in offered)
                offered.append(entry)
    return offered


def _command(
    ls: Server, title: str, effect: actions.Confirm | actions.InsertCell | actions.Explain, buffer: Buffer
) -> types.Command:
    if isinstance(effect, actions.Explain):
        return types.Command(title, SHOW_RULE if ls.options.commands else EXPLAIN_RULE, arguments=[effect.code])
    part, line = buffer.part_at(effect.line)
    if isinstance(effect, actions.InsertCell):
        return types.Command(title, "torchwise.insertCell", arguments=[{"uri": part.uri, "text": effect.text}])
    return types.Command(
        title, "torchwise.confirm", arguments=[{"uri": part.uri, "line": line, "flagged": effect.flagged}]
    )
