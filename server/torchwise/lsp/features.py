"""Which handler answers which message."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lsprotocol import types

from torchwise.lsp import code_actions, commands, notifications, requests, verdict
from torchwise.lsp.server import Server

_HANDLERS: dict[str, Callable[..., Any]] = {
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
    types.TEXT_DOCUMENT_INLAY_HINT: requests.on_inlay_hint,
    types.TEXT_DOCUMENT_CODE_ACTION: code_actions.on_code_action,
    types.TEXT_DOCUMENT_CODE_LENS: code_actions.on_code_lens,
    verdict.VERDICT: verdict.on_verdict,
}
_OPTIONS = {types.TEXT_DOCUMENT_CODE_ACTION: types.CodeActionOptions(code_actions.KINDS)}
_COMMANDS: dict[str, Callable[..., Any]] = {
    commands.EXPLAIN_RULE: commands.explain_rule,
    commands.EXPLAIN_ERROR: commands.explain_error,
    commands.CHECK_WORKSPACE: commands.check_workspace,
    commands.CLEAR_WORKSPACE: commands.clear_workspace,
}


def create_server() -> Server:
    server = Server()
    for method, handler in {types.INITIALIZE: _initialize, **_HANDLERS}.items():
        server.feature(method, _OPTIONS.get(method))(handler)
    for name, handler in _COMMANDS.items():
        server.command(name)(handler)
    return server


def _initialize(ls: Server, params: types.InitializeParams) -> None:
    """Adds the features that depend on the client."""
    ls.start_session(params)
    if ls.options.snippets:
        ls.feature(types.TEXT_DOCUMENT_COMPLETION)(requests.on_completion)
    if ls.publisher.pulls:
        options = types.DiagnosticOptions(inter_file_dependencies=True, workspace_diagnostics=False, identifier=ls.name)
        ls.feature(types.TEXT_DOCUMENT_DIAGNOSTIC, options)(requests.on_diagnostic)
