"""The commands of `workspace/executeCommand`."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInternalError, JsonRpcInvalidParams

from torchwise.ide.catalog import find_rule, titled_page
from torchwise.lsp.links import page_uri, rule_uri
from torchwise.lsp.server import Server
from torchwise.lsp.survey import Summary
from torchwise.rules.finding import Severity

EXPLAIN_RULE = "torchwise.explainRule"
EXPLAIN_ERROR = "torchwise.explainError"
CHECK_WORKSPACE = "torchwise.checkWorkspace"
CLEAR_WORKSPACE = "torchwise.clearWorkspace"

_REPORT_EVERY_SECONDS = 0.1
_NOUNS = ("error", "warning", "note", "hint")


async def explain_rule(ls: Server, params: types.ExecuteCommandParams) -> dict[str, object]:
    code = _text_argument(params, "a rule's code or name")
    rule = find_rule(code)
    if rule is None:
        raise JsonRpcInvalidParams(f"torchwise has no rule {code!r}.")
    await _show(ls, lambda: rule_uri(rule))
    return {"title": f"{rule.code} {rule.name}", "markdown": titled_page(rule)}


async def explain_error(ls: Server, params: types.ExecuteCommandParams) -> dict[str, object]:
    from torchwise.ide.errors.explaining import explain
    from torchwise.ide.errors.rendering import as_markdown

    text, folders = _text_argument(params, "the traceback"), ls.folders()
    opened = [buffer.document for buffer in ls.scheduler.buffers.values()]
    dropped = threading.Event()
    job = ls.scheduler.submit(lambda files: explain(text, files, folders, opened=opened, cancelled=dropped.is_set))
    try:
        explanation = await asyncio.wrap_future(job)
    finally:
        dropped.set()
    if explanation is None:
        raise JsonRpcInternalError("The error could not be explained. The log says why.")
    converter, frame = ls.converter(None), explanation.frame and explanation.frame.location
    base = folders[0] if len(folders) == 1 else None
    markdown = as_markdown(explanation, base, lambda at: converter.link_to(at.path, at.cell, at.line))
    await _show(ls, lambda: page_uri(f"error-{uuid.uuid4().hex[:6]}", markdown))
    return {
        "title": explanation.title,
        "markdown": markdown,
        "isError": explanation.status == "known" or explanation.exception is not None,
        "doctor": explanation.doctor,
        "place": converter.place(frame.path, frame.cell, frame.line) if frame else None,
    }


async def check_workspace(ls: Server, params: types.ExecuteCommandParams) -> dict[str, object] | None:
    if not ls.folders():
        raise JsonRpcInvalidParams("No folder is open.")
    async with _progress(ls, params.work_done_token) as report:
        summary = await ls.survey.run(report)
    if summary is None:
        return None
    message = _describe(summary)
    if not ls.options.commands:
        ls.window_show_message(types.ShowMessageParams(types.MessageType.Info, f"torchwise: {message}"))
    return {"files": summary.files, "findings": sum(summary.severities.values()), "message": message}


async def clear_workspace(ls: Server, params: types.ExecuteCommandParams) -> None:
    ls.survey.clear()


def _text_argument(params: types.ExecuteCommandParams, meaning: str) -> str:
    if not params.arguments or not isinstance(params.arguments[0], str):
        raise JsonRpcInvalidParams(f"{params.command} takes a string: {meaning}.")
    return params.arguments[0]


async def _show(ls: Server, write: Callable[[], str | None]) -> None:
    """A client with commands of its own shows the command's result itself."""
    if not ls.options.commands and ls.supports("window.show_document.support") and (uri := write()):
        await ls.window_show_document_async(types.ShowDocumentParams(uri, take_focus=True))


def _describe(summary: Summary) -> str:
    def count(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    found = [count(summary.severities[level], _NOUNS[level.rank]) for level in Severity if level in summary.severities]
    return f"Checked {count(summary.files, 'file')}: {', '.join(found) or 'no findings'}."


@contextlib.asynccontextmanager
async def _progress(ls: Server, token: types.ProgressToken | None) -> AsyncIterator[Callable[[int, int], None]]:
    """Cancelling the progress cancels the task that entered."""
    progress, task, last = ls.work_done_progress, asyncio.current_task(), 0.0
    if token is None and ls.supports("window.work_done_progress"):
        with contextlib.suppress(JsonRpcException):
            await progress.create_async(own := str(uuid.uuid4()))
            token = own
    if token is None:
        yield lambda done, total: None
        return

    def report(done: int, total: int) -> None:
        nonlocal last
        if total and time.monotonic() - last >= _REPORT_EVERY_SECONDS:
            last, message = time.monotonic(), f"{done:,} of {total:,} files"
            progress.report(token, types.WorkDoneProgressReport(message=message, percentage=100 * done // total))

    progress.begin(token, types.WorkDoneProgressBegin("Checking the workspace", cancellable=True, percentage=0))
    progress.tokens[token].add_done_callback(lambda _: task and task.cancel())
    try:
        yield report
    finally:
        progress.tokens.pop(token, None)
        progress.end(token, types.WorkDoneProgressEnd())
