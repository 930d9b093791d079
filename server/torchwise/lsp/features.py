"""Which handler answers which message."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lsprotocol import types

from torchwise.lsp import notifications, pages, requests, verdict
from torchwise.lsp.server import Server

_HANDLERS: dict[str, Callable[..., Any]] = {
    types.INITIALIZE: notifications.initialize,
    types.INITIALIZED: notifications.initialized,
    types.SHUTDOWN: notifications.shutdown,
    types.WORKSPACE_DID_CHANGE_CONFIGURATION: notifications.did_change_configuration,
    types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: notifications.did_change_workspace_folders,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES: notifications.did_change_watched_files,
    types.TEXT_DOCUMENT_DID_OPEN: notifications.did_open,
    types.TEXT_DOCUMENT_DID_CHANGE: notifications.did_change,
    types.TEXT_DOCUMENT_DID_SAVE: notifications.did_save,
    types.TEXT_DOCUMENT_DID_CLOSE: notifications.did_close,
    types.NOTEBOOK_DOCUMENT_DID_OPEN: notifications.did_open_notebook,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE: notifications.did_change_notebook,
    types.NOTEBOOK_DOCUMENT_DID_SAVE: notifications.did_save,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE: notifications.did_close_notebook,
    types.TEXT_DOCUMENT_HOVER: requests.on_hover,
    types.TEXT_DOCUMENT_CODE_ACTION: requests.on_code_action,
    types.TEXT_DOCUMENT_CODE_LENS: requests.on_code_lens,
    verdict.VERDICT: verdict.on_verdict,
}
_OPTIONS = {types.TEXT_DOCUMENT_CODE_ACTION: types.CodeActionOptions([requests.QUICK_FIX, requests.FIX_ALL])}


def create_server() -> Server:
    server = Server()
    for method, handler in _HANDLERS.items():
        server.feature(method, _OPTIONS.get(method))(handler)
    server.command(pages.EXPLAIN)(pages.explain)
    return server
