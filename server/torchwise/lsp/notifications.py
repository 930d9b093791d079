"""What the client tells us: its life cycle, edits, settings and changes on disk."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from urllib.parse import unquote

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from torchwise.ide.workspace import Workspace
from torchwise.lsp.scheduler import DEBOUNCE_SECONDS
from torchwise.lsp.server import Server
from torchwise.lsp.sync import Buffer
from torchwise.lsp.uris import file_path
from torchwise.project.discovery import SUFFIXES
from torchwise.project.settings import SETTINGS_FILES
from torchwise.source.document import Document

SECTION = "torchwise"
_CONFIGURING = (*SETTINGS_FILES, ".gitignore")
_WATCHING = "workspace.did_change_watched_files.dynamic_registration"

_log = logging.getLogger("torchwise")


async def initialized(ls: Server, params: types.InitializedParams) -> None:
    registrations = []
    if ls.supports(_WATCHING):
        watchers = [types.FileSystemWatcher(f"**/{name}") for name in ("*.py", "*.ipynb", *_CONFIGURING)]
        # Moving or deleting a folder is reported for the folder alone.
        watchers.append(types.FileSystemWatcher("**/*", types.WatchKind.Create | types.WatchKind.Delete))
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        registrations.append(types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options))
    if ls.supports("workspace.did_change_configuration.dynamic_registration"):
        registrations.append(types.Registration("settings", types.WORKSPACE_DID_CHANGE_CONFIGURATION))
    if registrations:
        ls.client_register_capability(types.RegistrationParams(registrations))
    await _pull_settings(ls)


def shutdown(ls: Server, params: None) -> None:
    ls.was_shut_down = True
    ls.scheduler.stop()
    ls.survey.clear()


async def did_change_configuration(ls: Server, params: types.DidChangeConfigurationParams) -> None:
    if isinstance(params.settings, dict) and isinstance(params.settings.get(SECTION), dict):
        ls.set_options(params.settings[SECTION])
    else:
        await _pull_settings(ls)


def did_change_workspace_folders(ls: Server, params: types.DidChangeWorkspaceFoldersParams) -> None:
    ls.reconfigure()


def did_change_watched_files(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    edited, moved, settings = [], [], False
    for event in params.changes:
        path = file_path(event.uri)
        if path is None or ".git" in path.parts or "__pycache__" in path.parts:
            continue
        if path.name in _CONFIGURING:
            settings = True
        elif event.type == types.FileChangeType.Changed:
            edited += [path] if path.suffix in SUFFIXES and path not in ls.scheduler.buffers else []
        elif path.suffix in SUFFIXES or (not path.suffix and not os.path.isfile(path)):
            moved.append(path)
    if not (edited or moved or settings):
        return

    def notice(workspace: Workspace) -> None:
        if moved:
            workspace.refresh()
        for path in edited:
            workspace.changed_on_disk(path)

    ls.scheduler.submit(notice)
    ls.survey.changed_on_disk(edited + moved)
    ls.forget_verdicts(path for path in edited + moved if path not in ls.scheduler.buffers)
    if settings:
        ls.reconfigure(settings_changed=True)
    # Any file may have become a caller of an open one, so none can be ruled out.
    ls.scheduler.invalidate(ls.scheduler.buffers, delay=DEBOUNCE_SECONDS)


def did_save(ls: Server, params: object) -> None:
    """Saving catches up with whatever no watcher and no list of reads could tell us."""
    if not ls.supports(_WATCHING):
        ls.scheduler.submit(Workspace.refresh)
    ls.reconfigure()


def did_open(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    _update_text(ls, params.text_document.uri, None)


def did_change(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    _update_text(ls, params.text_document.uri, _edited_line(params.content_changes))


def did_close(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    ls.close(params.text_document.uri, notebook=False)


def did_open_notebook(ls: Server, params: types.DidOpenNotebookDocumentParams) -> None:
    if buffer := _notebook(ls, params.notebook_document.uri):
        ls.update(buffer)


def did_change_notebook(ls: Server, params: types.DidChangeNotebookDocumentParams) -> None:
    buffer = _notebook(ls, params.notebook_document.uri)
    if buffer is None or buffer == ls.scheduler.buffers.get(buffer.document.path):
        return  # A cell ran, or Markdown was edited.
    line = None
    for text in (params.change.cells and params.change.cells.text_content) or ():
        if part := buffer.part_named(text.document.uri):
            line = part.first_line + _edited_line(text.changes) - 1
    ls.update(buffer, edited_line=line)


def did_close_notebook(ls: Server, params: types.DidCloseNotebookDocumentParams) -> None:
    ls.close(params.notebook_document.uri, notebook=True)


def _update_text(ls: Server, uri: str, edited_line: int | None) -> None:
    text = ls.workspace.text_documents.get(unquote(uri))
    if text is not None and ls.workspace.get_notebook_document(cell_uri=uri) is None:
        ls.update(
            Buffer.of_text(text.uri, text.version, Document(ls.path_of(uri), text.source)), edited_line=edited_line
        )


def _notebook(ls: Server, uri: str) -> Buffer | None:
    notebook = ls.workspace.get_notebook_document(notebook_uri=uri)
    return Buffer.of_notebook(notebook, ls.path_of(uri), ls.workspace) if notebook else None


def _edited_line(changes: Iterable[types.TextDocumentContentChangeEvent]) -> int:
    ranged = [change for change in changes if isinstance(change, types.TextDocumentContentChangePartial)]
    return ranged[-1].range.start.line + 1 if ranged else 1


async def _pull_settings(ls: Server) -> None:
    if not ls.supports("workspace.configuration"):
        return
    try:
        sections = await ls.workspace_configuration_async(
            types.ConfigurationParams([types.ConfigurationItem(section=SECTION)])
        )
    except JsonRpcException as error:
        _log.warning("the client did not give its settings: %s", error)
        return
    ls.set_options(sections[0] if sections and isinstance(sections[0], dict) else {})
