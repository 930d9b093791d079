"""Spans, findings and edits as the protocol spells them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types

from torchwise.ide.catalog import find_rule
from torchwise.ide.fixing import EditError, Replacement, cell_replacements, differences, replacements
from torchwise.lsp.links import REVEAL, SHOW_RULE, command_uri, rule_uri
from torchwise.lsp.positions import Positions
from torchwise.lsp.sync import Buffer, Part
from torchwise.rules.finding import Edit, Finding
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.span import Span

SOURCE = "torchwise"


@dataclass(frozen=True)
class Converter:
    positions: Positions
    buffers: Mapping[Path, Buffer]
    closed: Callable[[Path], Document | None]
    """The text of a file that is not open, as it was analysed."""
    versioned_edits: bool
    commands: bool
    """Whether links may call the client's commands."""
    links_codes: bool

    def location(self, span: Span) -> types.Location:
        buffer = self._buffer(span.path)
        if buffer is None or not buffer.parts:
            return types.Location(span.path.as_uri(), types.Range(types.Position(0, 0), types.Position(0, 0)))
        part, line = buffer.part_at(span.line)
        start = part.document.offset(line, span.column)
        end = part.document.offset(line + span.end_line - span.line, span.end_column)
        return types.Location(part.uri, self._range(part, start, end))

    def link(self, span: Span) -> str:
        return self.link_to(span.path, *self._locate(span))

    def link_to(self, path: Path, cell: int | None, line: int) -> str:
        """The target of a Markdown link. A cell's address has no room for a line, so only a command reaches one."""
        if self.commands:
            return command_uri(REVEAL, self.place(path, cell, line))
        buffer = self.buffers.get(path)
        uri = buffer.parts[cell].uri if buffer and cell in buffer.parts else path.as_uri()
        return uri if cell else f"{uri}#L{line}"

    def place(self, path: Path, cell: int | None, line: int) -> dict[str, object]:
        """The argument of `torchwise.reveal`."""
        return {"uri": self.buffers[path].uri if path in self.buffers else path.as_uri(), "cell": cell, "line": line}

    def diagnostic(self, finding: Finding) -> types.Diagnostic:
        related = [
            types.DiagnosticRelatedInformation(self.location(entry.span), self._placed(entry.span, entry.message))
            for entry in finding.related
        ]
        page = self._page(finding.code)
        return types.Diagnostic(
            range=self.location(finding.span).range,
            message=self._placed(finding.span, finding.message),
            severity=types.DiagnosticSeverity(finding.severity.rank + 1),
            code=finding.code,
            code_description=types.CodeDescription(page) if page else None,
            source=SOURCE,
            related_information=related or None,
        )

    def workspace_edit(self, edits: Sequence[Edit]) -> types.WorkspaceEdit | None:
        """None unless every edit can be made."""
        changes: list[tuple[Part, list[Replacement]]] = []
        for path in dict.fromkeys(edit.span.path for edit in edits):
            buffer, own = self._buffer(path), [edit for edit in edits if edit.span.path == path]
            if buffer is None:
                return None
            try:
                if isinstance(buffer.document, NotebookDocument):
                    by_cell = cell_replacements(buffer.document, own)
                    changes += ((buffer.parts[number], found) for number, found in by_cell.items())
                else:
                    changes.append((buffer.parts[None], replacements(buffer.document, own)))
            except EditError:
                return None
        return self._edit(changes)

    def rewrite(self, buffer: Buffer, after: Document) -> types.WorkspaceEdit:
        """The edit that turns an open document into `after`."""
        texts: dict[int | None, str] = {None: after.text}
        if isinstance(after, NotebookDocument):
            texts = {cell.number: cell.source for cell in after.cells}
        return self._edit((part, differences(part.document.text, texts[key])) for key, part in buffer.parts.items())

    def _page(self, code: str) -> str | None:
        rule = find_rule(code) if self.links_codes else None
        if rule is None:
            return None
        return command_uri(SHOW_RULE, rule.code) if self.commands else rule_uri(rule)

    def _locate(self, span: Span) -> tuple[int | None, int]:
        document = self.buffers[span.path].document if span.path in self.buffers else self.closed(span.path)
        return document.locate(span.line) if document else (None, span.line)

    def _placed(self, span: Span, message: str) -> str:
        """A closed notebook's cells have no address, so the message says where."""
        cell, line = self._locate(span)
        return f"Cell {cell}, line {line}: {message}" if cell and span.path not in self.buffers else message

    def _edit(self, changes: Iterable[tuple[Part, list[Replacement]]]) -> types.WorkspaceEdit:
        edits = [
            (part, [types.TextEdit(self._range(part, start, end), text) for start, end, text in found])
            for part, found in changes
            if found
        ]
        if not self.versioned_edits:
            return types.WorkspaceEdit(changes={part.uri: found for part, found in edits})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(part.uri, part.version), found)
                for part, found in edits
            ]
        )

    def _range(self, part: Part, start: int, end: int) -> types.Range:
        return types.Range(self.positions.at_offset(part.document, start), self.positions.at_offset(part.document, end))

    def _buffer(self, path: Path) -> Buffer | None:
        if path in self.buffers:
            return self.buffers[path]
        document = self.closed(path)
        if document is None or isinstance(document, NotebookDocument):
            return None
        return Buffer.of_text(path.as_uri(), None, document)
