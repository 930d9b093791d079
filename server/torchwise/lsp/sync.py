"""The client's open documents and notebooks, as immutable snapshots for the analysis."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from lsprotocol import types
from pygls.workspace import TextDocument, Workspace

from torchwise.lsp.positions import Positions
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument

_log = logging.getLogger("torchwise")


class _Text(TextDocument):
    """pygls also breaks lines at form feeds and U+2028, which sends later edits to the wrong line."""

    def apply_change(self, change: types.TextDocumentContentChangeEvent) -> None:
        if isinstance(change, types.TextDocumentContentChangePartial):
            document, positions = Document(Path(), self.source), Positions(self.position_codec.encoding or "utf-16")
            start, end = sorted(positions.offset(document, end) for end in (change.range.start, change.range.end))
            self._source = document.text[:start] + change.text + document.text[end:]
        else:
            self._source = change.text


class ClientDocuments(Workspace):
    """A change to what is not open is ignored, as there is no text to apply it to."""

    def update_text_document(
        self, text_doc: types.VersionedTextDocumentIdentifier, change: types.TextDocumentContentChangeEvent
    ) -> None:
        if unquote(text_doc.uri) in self.text_documents:
            super().update_text_document(text_doc, change)
        else:
            _log.warning("ignored a change to %s, which is not open", text_doc.uri)

    def update_notebook_document(self, params: types.DidChangeNotebookDocumentParams) -> None:
        if self.get_notebook_document(notebook_uri=params.notebook_document.uri) is None:
            _log.warning("ignored a change to %s, which is not open", params.notebook_document.uri)
            return
        # pygls closes cells last, which would lose one that is closed and opened again to change its language.
        if params.change.cells and (structure := params.change.cells.structure):
            for closed in structure.did_close or ():
                self.remove_text_document(closed.uri)
            structure.did_close = None
        super().update_notebook_document(params)

    def _create_text_document(
        self, doc_uri: str, source: str | None = None, version: int | None = None, language_id: str | None = None
    ) -> TextDocument:
        text = _Text("", source, version, language_id, position_codec=self.position_codec)
        text.uri = doc_uri  # The constructor would parse it, and raise for some.
        return text


@dataclass(frozen=True)
class Part:
    """What the client knows as one text document: a whole file, or one cell."""

    uri: str
    version: int | None
    document: Document
    first_line: int = 1
    """Where it starts in its buffer's document."""


@dataclass(frozen=True)
class Buffer:
    uri: str
    document: Document
    parts: Mapping[int | None, Part]
    """By cell number, or under None for a whole file."""

    @classmethod
    def of_text(cls, uri: str, version: int | None, document: Document) -> Buffer:
        return cls(uri, document, {None: Part(uri, version, document)})

    @classmethod
    def of_notebook(cls, notebook: types.NotebookDocument, path: Path, documents: Workspace) -> Buffer:
        texts = {}
        for number, cell in enumerate(notebook.cells, 1):
            text = documents.text_documents.get(unquote(cell.document))
            if text and cell.kind == types.NotebookCellKind.Code and text.language_id == "python":
                texts[number] = text
        joined = NotebookDocument.join(path, ((number, text.source) for number, text in texts.items()))
        parts: dict[int | None, Part] = {
            cell.number: Part(text.uri, text.version, Document(path, cell.source), cell.first_line)
            for cell, text in zip(joined.cells, texts.values(), strict=True)
        }
        return cls(notebook.uri, joined, parts)

    def part_named(self, uri: str) -> Part | None:
        wanted = unquote(uri)
        return next((part for part in self.parts.values() if unquote(part.uri) == wanted), None)

    def part_at(self, line: int) -> tuple[Part, int]:
        """The part that holds a line of the document, and the line's number within it."""
        cell, local = self.document.locate(line)
        return self.parts[cell], local
