"""The files of one project, with unsaved buffers laid over the disk."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from torchwise.project.imports import Importer
from torchwise.project.index import Index
from torchwise.project.module import ModuleFile
from torchwise.project.settings import parse_version
from torchwise.source.document import Document
from torchwise.source.reading import UnreadableError, read_document

Stamp = tuple[int, int] | None


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _installed_torch(site_packages: Sequence[Path]) -> tuple[int, int] | None:
    """Read from the name of the metadata folder. An upgrade can leave an old one behind, so the newest counts."""
    for site in site_packages:
        try:
            names = [path.stem for path in site.glob("torch-*") if path.suffix in (".dist-info", ".egg-info")]
        except OSError:
            continue
        versions = [version for name in names if (version := parse_version(name.removeprefix("torch-")))]
        if versions:
            return max(versions)
    return None


class Project:
    def __init__(
        self,
        root: Path,
        *,
        search_paths: Sequence[Path] = (),
        site_packages: Sequence[Path] = (),
        torch_version: tuple[int, int] | None = None,
    ) -> None:
        """`search_paths` are extra import roots; `site_packages` hold the user's installed packages."""
        self.root = root
        self._site_packages = site_packages
        self._chosen_torch = torch_version
        self.torch_version = torch_version or _installed_torch(site_packages)
        """The one that the settings name, else the installed one, if any."""
        self._buffers: dict[Path, Document] = {}
        self._disk: dict[Path, tuple[Stamp, Document]] = {}
        self._verified: dict[Path, Document] = {}
        """Those of the disk whose time stamps need no check."""
        self._modules: dict[Path, ModuleFile] = {}
        self.importer = Importer(root, search_paths, site_packages, self._is_file)
        self.index = Index(root, self._text, self._buffers.keys)

    def open(self, document: Document) -> None:
        """Use this text in place of the file on disk."""
        if document.path not in self._buffers and not self._is_file(document.path):
            self.importer.clear()
        self._buffers[document.path] = document
        self.index.changed(document.path)

    def close(self, path: Path) -> None:
        self._buffers.pop(path, None)
        self._verified.pop(path, None)
        self.index.changed(path)
        if not self._is_file(path):
            self.refresh()

    def refresh(self) -> None:
        """Notice files that changed, appeared or vanished on disk."""
        self._disk.clear()
        self._verified.clear()
        self.torch_version = self._chosen_torch or _installed_torch(self._site_packages)
        self.importer.clear()
        self.index.clear()

    def distrust_disk(self) -> None:
        """Check each file's time stamp on its next use, as not every editor reports changes."""
        self._verified.clear()

    def document(self, path: Path) -> Document:
        return self._buffers.get(path) or self._verified.get(path) or self._read(path)

    def _read(self, path: Path) -> Document:
        stamp, known = _stamp(path), self._disk.get(path)
        if known is None or known[0] != stamp:
            if self._disk.pop(path, None):
                self.index.changed(path)
            known = self._disk[path] = stamp, read_document(path)
        self._verified[path] = known[1]
        return known[1]

    def readable_document(self, path: Path) -> Document | None:
        try:
            return self.document(path)
        except UnreadableError:
            return None

    def module(self, path: Path) -> ModuleFile:
        """Raises `UnreadableError`."""
        document, module = self.document(path), self._modules.get(path)
        if module is None or (module.document is not document and module.document != document):
            module = self._modules[path] = ModuleFile(document, module)
        return module

    def readable_module(self, path: Path) -> ModuleFile | None:
        try:
            return self.module(path)
        except UnreadableError:
            return None

    def _is_file(self, path: Path) -> bool:
        return path in self._buffers or os.path.isfile(path)

    def _text(self, path: Path) -> str:
        document = self.readable_document(path)
        return document.text if document else ""
