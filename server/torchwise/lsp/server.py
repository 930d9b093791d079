"""The server's state: open buffers, settings and verdicts."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from lsprotocol import types
from pygls.io_ import StdoutWriter
from pygls.lsp.server import LanguageServer

from torchwise import __version__
from torchwise.ide.verdicts import Placed, annotate
from torchwise.ide.workspace import Checked, Options
from torchwise.lsp.convert import Converter
from torchwise.lsp.guarded import GuardedWorkspace
from torchwise.lsp.inlay import InlayHints
from torchwise.lsp.options import ClientOptions, parse_options
from torchwise.lsp.positions import Positions
from torchwise.lsp.protocol import Protocol
from torchwise.lsp.publishing import Publisher, Report
from torchwise.lsp.scheduler import Result, Scheduler
from torchwise.lsp.survey import Survey
from torchwise.lsp.sync import Buffer, ClientDocuments, Part
from torchwise.lsp.transport import is_alive, listen
from torchwise.lsp.uris import file_path, stand_in_path
from torchwise.lsp.warming import Warmer
from torchwise.project.discovery import absolute
from torchwise.project.settings import SettingsError
from torchwise.rules.finding import Finding
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument

# Markdown cells are synced too, so that a cell's number is the same as in `torchwise check`. The schemes leave out
# the old side of a diff.
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [
        types.NotebookDocumentFilterWithNotebook(types.NotebookDocumentFilterNotebookType("jupyter-notebook", scheme))
        for scheme in ("file", "untitled")
    ],
    save=True,
)

_log = logging.getLogger("torchwise")


class Server(LanguageServer):
    protocol: Protocol

    def __init__(self) -> None:
        super().__init__("torchwise", __version__, notebook_document_sync=_NOTEBOOKS, protocol_cls=Protocol)
        self.scheduler = Scheduler(GuardedWorkspace(Options(), self._on_bad_settings), self.publish)
        self.survey = Survey(self.scheduler, self._publish_closed, self._on_bad_settings)
        self.publisher = Publisher(self)
        self.hints = InlayHints(self.scheduler, self._refresh_hints)
        self.warmer = Warmer(self.scheduler)
        self.options = ClientOptions()
        self.positions = Positions()
        self.verdicts: dict[tuple[Path, int], Placed] = {}
        """By the place that the run was started from, oldest first."""
        self.was_shut_down = False
        self._initial_options: Mapping[str, object] = {}
        self._editor: int | None = None
        self._start_folder = absolute(".")
        self._complaints: set[str] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    def start_io(self, stdin: BinaryIO | None = None, stdout: BinaryIO | None = None) -> None:
        logging.getLogger("pygls").setLevel(logging.CRITICAL)  # What matters reaches `report_server_error`.
        self.protocol.set_writer(StdoutWriter(stdout or sys.stdout.buffer))
        with contextlib.suppress(BrokenPipeError, KeyboardInterrupt, SystemExit):
            asyncio.run(listen((stdin or sys.stdin).fileno(), self.protocol.receive, lambda: self._editor))
        self.scheduler.stop()
        self.warmer.close()

    def start_session(self, params: types.InitializeParams) -> None:
        # From inside a container the editor's process cannot be seen, and only the end of the input tells.
        if params.process_id is not None and params.process_id > 0 and is_alive(params.process_id):
            self._editor = params.process_id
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
        self.publisher.can_refresh = bool(self.supports("workspace.diagnostics.refresh_support"))
        # A client that cannot be asked to pull again would miss what an edit to another file changes.
        prefers_pull = self.publisher.can_refresh or not self.supports("text_document.publish_diagnostics")
        by_default = prefers_pull and self.supports("text_document.diagnostic") is not None
        self.publisher.pulls = {"push": False, "pull": True}.get(self.options.diagnostics, by_default)

    def supports(self, capability: str) -> Any:
        """The client's capability at a dotted path, or None."""
        value: Any = self.client_capabilities
        for name in capability.split("."):
            value = getattr(value, name, None)
        return value

    def set_options(self, section: Mapping[str, object]) -> None:
        """`initializationOptions` supplies each setting that the section has never held."""
        self._initial_options = {key: value for key, value in self._initial_options.items() if key not in section}
        before = self.options
        self.options, problems = parse_options({**self._initial_options, **section})
        for problem in problems:
            self._complain(problem)
        self.reconfigure()
        if self.options.confirm != before.confirm and section and self.supports("workspace.code_lens.refresh_support"):
            self.workspace_code_lens_refresh(None)
        if self.options.inlay_hints != before.inlay_hints and hasattr(self.protocol, "server_capabilities"):
            self._refresh_hints()

    def reconfigure(self, *, settings_changed: bool = False) -> None:
        """Read the settings files again, and re-check every open file."""
        if settings_changed:
            self._complaints.clear()
        options = Options(
            self.folders(),
            self.options.overrides,
            self.options.site_packages,
            folder_packages=self.options.folder_packages,
        )
        self.scheduler.submit(lambda workspace: workspace.configure(options))
        self.scheduler.invalidate(self.scheduler.buffers)
        self.survey.configure(options)

    def folders(self) -> tuple[Path, ...]:
        """The innermost first."""
        uris = [folder.uri for folder in self.workspace.folders.values()] or [self.workspace.root_uri or ""]
        return tuple(sorted(filter(None, map(file_path, uris)), key=lambda folder: -len(folder.parts)))

    def path_of(self, uri: str) -> Path:
        known = (path for path, buffer in self.scheduler.buffers.items() if buffer.uri == uri)
        return next(known, None) or file_path(uri) or stand_in_path(uri, (*self.folders(), self._start_folder)[0])

    def find(self, uri: str) -> tuple[Buffer, Part] | None:
        """The open file or cell with this address."""
        for buffer in self.scheduler.buffers.values():
            if part := buffer.part_named(uri):
                return buffer, part
        return None

    async def analysed(
        self, uri: str, *, follow_edits: bool = False, facts: bool = False, draft: bool = False
    ) -> tuple[Buffer, Part, Checked] | None:
        """None if it is not open, or was edited while we waited. `follow_edits` then waits for the new text."""
        while found := self.find(uri):
            waited = self.scheduler.detailed(found[0]) if facts else self.scheduler.current(found[0], draft=draft)
            if checked := await waited:
                return *found, checked
            if not follow_edits or self.scheduler.buffers.get(found[0].document.path) is found[0]:
                break
        return None

    def update(self, buffer: Buffer, *, edited_line: int | None = None) -> None:
        path = buffer.document.path
        previous = self.scheduler.buffers.get(path)
        self.scheduler.update(buffer, edited_line=edited_line)
        self.survey.edited(path)
        if previous is None:
            self.publisher.clear(path)
        elif previous.document.text != buffer.document.text:
            self.forget_verdicts([path])

    def close(self, uri: str, *, notebook: bool) -> None:
        path = self.path_of(uri)
        buffer = self.scheduler.buffers.get(path)
        if buffer is None or isinstance(buffer.document, NotebookDocument) != notebook:
            return
        self.scheduler.close(path)
        self.forget_verdicts([path])
        self.publisher.clear(path)
        self.hints.forget(path)
        self.warmer.forget(path)
        self.survey.edited(path)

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
        links_codes = any(
            self.supports(f"text_document.{way}.code_description_support")
            for way in ("publish_diagnostics", "diagnostic")
        )
        return Converter(self.positions, self.scheduler.buffers, closed, versioned, self.options.commands, links_codes)

    def shown(self, path: Path, checked: Checked | None) -> list[Finding]:
        findings = [finding for finding in checked.findings if finding.span.path == path] if checked else []
        return annotate(path, findings, list(self.verdicts.values()))

    def publish(self, result: Result) -> None:
        buffer, converter = result.buffer, self.converter(result.checked)
        found: dict[str, list[types.Diagnostic]] = {part.uri: [] for part in buffer.parts.values()}
        for finding in self.shown(buffer.document.path, result.checked):
            found[buffer.part_at(finding.span.line)[0].uri].append(converter.diagnostic(finding))
        reports = (Report(part.uri, found[part.uri], part.version) for part in buffer.parts.values())
        self.publisher.show_open(buffer.document.path, reports)
        if not result.is_draft:
            self.hints.analysed(buffer)
            self.warmer.analysed(result)

    def report_server_error(self, error: Exception, source: object) -> None:
        """To the log: the user can do nothing with a pop-up."""
        _log.error("internal error: %s", error, exc_info=error)

    def _refresh_hints(self) -> None:
        if self.supports("workspace.inlay_hint.refresh_support"):
            self.workspace_inlay_hint_refresh(None)

    def _publish_closed(self, path: Path, checked: Checked | None) -> None:
        converter, findings = self.converter(checked), checked.findings if checked else ()
        self.publisher.show_closed(path, [converter.diagnostic(found) for found in findings if found.span.path == path])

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
