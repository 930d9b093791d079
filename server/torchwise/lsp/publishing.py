"""Gets diagnostics to the client. Those of open documents are pushed or pulled, never both."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

Report = types.PublishDiagnosticsParams

_REFRESH_DELAY_SECONDS = 0.05


class Publisher:
    def __init__(self, server: LanguageServer) -> None:
        self.pulls = False
        self.can_refresh = False
        self._server = server
        self._pushed: dict[Path, dict[str, Report]] = {}
        self._offered: dict[Path, dict[str, Report]] = {}
        self._pulled: dict[str, Report] = {}
        self._refresh: asyncio.TimerHandle | None = None

    def show_open(self, path: Path, reports: Iterable[Report]) -> None:
        """One report for a file, or one for each cell."""
        if not self.pulls:
            return self._push(path, {report.uri: report for report in reports})
        self._push(path, {})
        self._offered[path] = {report.uri: report for report in reports}
        if self.can_refresh and self._refresh is None:
            self._refresh = asyncio.get_running_loop().call_later(_REFRESH_DELAY_SECONDS, self._ask_to_pull)

    def show_closed(self, path: Path, diagnostics: list[types.Diagnostic]) -> None:
        """No client pulls for a file that it has not opened, so these are always pushed."""
        self._push(path, {path.as_uri(): Report(path.as_uri(), diagnostics)} if diagnostics else {})

    def clear(self, path: Path) -> None:
        for uri in self._offered.pop(path, {}):
            self._pulled.pop(uri, None)
        self._push(path, {})

    def pull(self, path: Path, uri: str, previous: str | None) -> types.DocumentDiagnosticReport:
        report = self._pulled[uri] = self._offered.get(path, {}).get(uri) or Report(uri, [])
        identity = hashlib.sha256(ascii(report.diagnostics).encode()).hexdigest()[:16]
        if identity == previous:
            return types.RelatedUnchangedDocumentDiagnosticReport(result_id=identity)
        return types.RelatedFullDocumentDiagnosticReport(items=report.diagnostics, result_id=identity)

    def _ask_to_pull(self) -> None:
        """A client pulls again by itself after an edit to the document, but cannot know what else changes it."""
        self._refresh = None
        offered = (report for reports in self._offered.values() for report in reports.values())
        pairs = ((self._pulled[report.uri], report) for report in offered if report.uri in self._pulled)
        if any(old.version == new.version and old.diagnostics != new.diagnostics for old, new in pairs):
            self._server.workspace_diagnostic_refresh(None)

    def _push(self, path: Path, reports: Mapping[str, Report]) -> None:
        """Send what differs from last time, and clear the documents that have gone."""
        previous = self._pushed.pop(path, {})
        if reports:
            self._pushed[path] = dict(reports)
        for uri in previous.keys() - reports.keys():
            self._server.text_document_publish_diagnostics(Report(uri, []))
        for uri, report in reports.items():
            if previous.get(uri) != report:
                self._server.text_document_publish_diagnostics(report)
