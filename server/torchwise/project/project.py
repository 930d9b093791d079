"""The files of one project, with unsaved buffers laid over the disk."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from torchwise.source.document import Document
from torchwise.source.reading import read_document


class Project:
    def __init__(self, root: Path, *, search_paths: Sequence[Path] = (), site_packages: Sequence[Path] = ()) -> None:
        """`search_paths` are extra import roots; `site_packages` hold the user's installed packages."""
        self.root = root
        self._buffers: dict[Path, Document] = {}

    def open(self, document: Document) -> None:
        """Use this text in place of the file on disk."""
        self._buffers[document.path] = document

    def close(self, path: Path) -> None:
        self._buffers.pop(path, None)

    def refresh(self) -> None:
        """Notice files that changed, appeared or vanished on disk."""

    def document(self, path: Path) -> Document:
        return self._buffers.get(path) or read_document(path)
