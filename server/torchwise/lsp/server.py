"""The server's state: open buffers, settings, verdicts, and what has been published."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from torchwise import __version__
from torchwise.ide.verdicts import Placed, annotate
from torchwise.ide.workspace import Checked, Options, Workspace
from torchwise.lsp.convert import Converter
from torchwise.lsp.options import ClientOptions, parse_options
from torchwise.lsp.positions import Positions
from torchwise.lsp.scheduler import Result, Scheduler
from torchwise.lsp.sync import Buffer, ClientDocuments, Part, analysis_path, file_path
from torchwise.project.discovery import absolute
from torchwise.project.settings import SettingsError
from torchwise.rules.finding import Finding
from torchwise.source.document import Document

# Markdown cells are synced too, so that a cell's number is the same as in `torchwise check`.
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithNotebook("jupyter-notebook")], save=True
)

_log = logging.getLogger("torchwise")


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("torchwise", __version__, notebook_document_sync=_NOTEBOOKS)
        self.scheduler = Scheduler(Workspace(Options(), self._on_bad_settings), self.publish)
        self.options = ClientOptions()
        self.positions = Positions()
        self.verdicts: dict[tuple[Path, int], Placed] = {}
        """By the place that the run was started from, oldest first."""
        self.was_shut_down = False
        self._initial_options: Mapping[str, object] = {}
        self._published: dict[Path, dict[str, types.PublishDiagnosticsParams]] = {}
        self._complaints: set[str] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    def start_session(self, params: types.InitializeParams) -> None:
        self._loop = asyncio.get_running_loop()
        stock = self.workspace
        self.protocol._workspace = ClientDocuments(
            stock.root_uri, workspace_folders=params.workspace_folders, position_encoding=stock.position_encoding
        )
        self.positions = Positions(stock.position_encoding or "utf-16")
        _log.addHandler(_ClientLog(lambda message: self._from_any_thread(self.window_log_message, message)))
        _log.setLevel(logging.INFO)
        _log.propagate = False
        if isinstance(params.initialization_options, dict):
            self._initial_options = params.initialization_options
        self.set_options({})

    def supports(self, capability: str) -> Any:
        """The client's capability at a dotted path, or None."""
        value: Any = self.client_capabilities
        for name in capability.split("."):
            value = getattr(value, name, None)
        return value

    def set_options(self, section: Mapping[str, object]) -> None:
        """`initializationOptions` supplies each setting that the section has never held."""
        self._initial_options = {key: value for key, value in self._initial_options.items() if key not in section}
        had_lenses = self.options.confirm
        self.options, problems = parse_options({**self._initial_options, **section})
        for problem in problems:
            self._complain(problem)
        self.reconfigure()
        if self.options.confirm != had_lenses and section and self.supports("workspace.code_lens.refresh_support"):
            self.workspace_code_lens_refresh(None)

    def reconfigure(self, *, settings_changed: bool = False) -> None:
        """Read the settings files again, and re-check every open file."""
        if settings_changed:
            self._complaints.clear()
        options = Options(self.folders(), self.options.overrides, self.options.site_packages)
        self.scheduler.submit(lambda workspace: workspace.configure(options))
        self.scheduler.invalidate(self.scheduler.buffers)

    def folders(self) -> tuple[Path, ...]:
        """The innermost first."""
        uris = [folder.uri for folder in self.workspace.folders.values()] or [self.workspace.root_uri or ""]
        return tuple(sorted(filter(None, map(file_path, uris)), key=lambda folder: -len(folder.parts)))

    def path_of(self, uri: str) -> Path:
        known = (path for path, buffer in self.scheduler.buffers.items() if buffer.uri == uri)
        return next(known, None) or analysis_path(uri, (*self.folders(), absolute("."))[0])

    def find(self, uri: str) -> tuple[Buffer, Part] | None:
        """The open file or cell with this address."""
        for buffer in self.scheduler.buffers.values():
            if part := buffer.part_named(uri):
                return buffer, part
        return None

    def update(self, buffer: Buffer, *, edited_line: int | None = None) -> None:
        path = buffer.document.path
        previous = self.scheduler.buffers.get(path)
        self.scheduler.update(buffer, edited_line=edited_line)
        if previous and previous.document.text != buffer.document.text:
            self.forget_verdicts([path])

    def close(self, path: Path) -> None:
        self.scheduler.close(path)
        self.forget_verdicts([path])
        self._send(path, {})
        del self._published[path]

    def forget_verdicts(self, changed: Iterable[Path]) -> None:
        """Drop the verdicts of runs that went through these files, or through files that read them."""
        paths = set(changed)
        paths.update(self.scheduler.readers(paths))
        for key, placed in list(self.verdicts.items()):
            involved = {document.path for document in placed.documents}
            if not involved.isdisjoint(paths):
                del self.verdicts[key]
                self.scheduler.invalidate(involved & self.scheduler.buffers.keys())

    def converter(self, checked: Checked | None) -> Converter:
        def closed(path: Path) -> Document | None:
            ran = (document for placed in self.verdicts.values() for document in placed.documents)
            return (checked and checked.document(path)) or next((d for d in ran if d.path == path), None)

        versioned = bool(self.supports("workspace.workspace_edit.document_changes"))
        return Converter(self.positions, self.scheduler.buffers, closed, versioned)

    def shown(self, path: Path, checked: Checked | None) -> list[Finding]:
        findings = [finding for finding in checked.findings if finding.span.path == path] if checked else []
        return annotate(path, findings, list(self.verdicts.values()))

    def publish(self, result: Result) -> None:
        buffer, converter = result.buffer, self.converter(result.checked)
        found: dict[str, list[types.Diagnostic]] = {part.uri: [] for part in buffer.parts.values()}
        for finding in self.shown(buffer.document.path, result.checked):
            found[buffer.part_at(finding.span.line)[0].uri].append(converter.diagnostic(finding))
        parts = buffer.parts.values()
        self._send(
            buffer.document.path, {p.uri: types.PublishDiagnosticsParams(p.uri, found[p.uri], p.version) for p in parts}
        )

    def report_server_error(self, error: Exception, source: object) -> None:
        """To the log: the user can do nothing with a pop-up."""
        _log.error("internal error: %s", error, exc_info=error)

    def _send(self, path: Path, messages: dict[str, types.PublishDiagnosticsParams]) -> None:
        """Publish what differs from last time, and clear the documents that have gone."""
        previous, self._published[path] = self._published.get(path, {}), messages
        for uri in previous.keys() - messages.keys():
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        for uri, message in messages.items():
            if previous.get(uri) != message:
                self.text_document_publish_diagnostics(message)

    def _on_bad_settings(self, error: SettingsError) -> None:
        self._from_any_thread(self._complain, str(error))

    def _complain(self, problem: str) -> None:
        if problem not in self._complaints:
            self._complaints.add(problem)
            text = f"torchwise: {problem}. Using the defaults until this is fixed."
            self.window_show_message(types.ShowMessageParams(types.MessageType.Warning, text))

    def _from_any_thread(self, function: Callable[[Any], None], argument: object) -> None:
        if self._loop is not None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(function, argument)


class _ClientLog(logging.Handler):
    def __init__(self, send: Callable[[types.LogMessageParams], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        kinds = {logging.INFO: types.MessageType.Info, logging.WARNING: types.MessageType.Warning}
        self._send(types.LogMessageParams(kinds.get(record.levelno, types.MessageType.Error), self.format(record)))
