"""Tells the user's frames from those of libraries, and finds them in the files on this machine."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from torchwise.ide.errors.explanation import Location
from torchwise.ide.errors.phrases import squeeze
from torchwise.ide.errors.reader import Frame
from torchwise.project import discovery
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.reading import UnreadableError, read_document

T = TypeVar("T")

_MAX_FILES = 10_000
_MAX_NOTEBOOKS = 200
_LIBRARY = re.compile(
    r"/(?:site|dist)-packages/|/lib(?:64)?/(?:python|pypy)\d|/(?:Python\d{0,3}|\w{0,4}conda\d?|envs/[^/]{1,80})/[Ll]ib/"
    r"|\.egg/|\.pyx$|/(?:debugpy|pydev|torchinductor_\w{1,80})/|/bin/[\w-]{1,40}$|\.exe/__main__\.py$"
    r"|/torch/(?:_\w{1,40}|nn|autograd|utils|optim|cuda|amp|distributed|multiprocessing|serialization|functional)[/.]"
    r"|^/<(?!stdin|ipython-input|python-input)"
)
_CELL = re.compile(r"^(?:Cell|Input) In|ipython-input-|ipykernel_\d|\.ipynb\b")


def is_users(frame: Frame) -> bool:
    return not _LIBRARY.search("/" + frame.path.replace("\\", "/"))


@dataclass(frozen=True)
class Spot:
    """A line of a document, counted as the analysis does."""

    document: Document
    line: int

    def location(self, column: int = 0) -> Location:
        cell, line = self.document.locate(self.line)
        return Location(self.document.path, cell, line, column + 1, self.document.line_text(self.line).strip())


class Locator:
    def __init__(self, folders: Sequence[Path], opened: Iterable[Document]) -> None:
        self._folders = folders
        self._opened = {document.path: document for document in opened}
        self._read: dict[Path, Document | None] = dict(self._opened)

    @cached_property
    def files(self) -> list[Path]:
        on_disk = (path for folder in self._folders for path in islice(discovery.source_files(folder), _MAX_FILES))
        return list(dict.fromkeys((*self._opened, *on_disk)))

    def document(self, path: Path) -> Document | None:
        if path not in self._read:
            try:
                self._read[path] = read_document(path)
            except UnreadableError:
                self._read[path] = None
        return self._read[path]

    def find(self, frame: Frame) -> Spot | None:
        if _CELL.search(frame.path):
            return self._in_notebook(frame)
        spelt = frame.path.replace("\\", "/")
        if not spelt.endswith(".py"):
            return None
        named = [] if spelt.startswith("//") else self._named(spelt)  # Opening a share would use the network.
        for document in filter(None, map(self.document, named)):
            # A relative name may be another folder's file, so only an absolute one is trusted to have been edited.
            if spot := _at_line(document, frame) or (_moved(document, frame) if _is_rooted(spelt) else None):
                return spot
        return self._by_suffix(frame, spelt.split("/")) if frame.source else None

    def _named(self, spelt: str) -> list[Path]:
        if _is_rooted(spelt):
            return [discovery.absolute(os.path.expanduser(spelt) if spelt.startswith("~/") else spelt)]
        return [discovery.absolute(folder / spelt) for folder in self._folders]

    def _by_suffix(self, frame: Frame, parts: list[str]) -> Spot | None:
        def shared(path: Path) -> int:
            return len(os.path.commonprefix([path.parts[::-1], tuple(parts[::-1])]))

        closest = _best([path for path in self.files if path.name == parts[-1]], shared)
        spots = [spot for path in closest if (found := self.document(path)) and (spot := _at_line(found, frame))]
        return spots[0] if len(spots) == 1 else None

    def _in_notebook(self, frame: Frame) -> Spot | None:
        """A cell's number in a traceback counts runs, so only its text can identify it."""
        if not frame.source:
            return None
        paths = [path for path in self.files if path.suffix == ".ipynb"][:_MAX_NOTEBOOKS]
        notebooks = [found for found in map(self.document, paths) if isinstance(found, NotebookDocument)]
        spots = [Spot(notebook, line) for notebook in notebooks for line in _lines_like(notebook, frame.source)]
        shown = set(map(squeeze, frame.neighbours))

        def likeness(spot: Spot) -> tuple[int, bool]:
            reach = len(shown) + 3
            around = {squeeze(spot.document.line_text(line)) for line in range(spot.line - reach, spot.line + reach)}
            return len(shown & around), spot.document.locate(spot.line)[1] == frame.line

        alike = [spot for spot in spots[:1000] if (score := likeness(spot))[1] or (shown and score[0] == len(shown))]
        best = _best(alike, likeness)
        if len(best) > 1:
            best = [spot for spot in best if spot.document.path in self._opened]
        return best[0] if len(best) == 1 else None


def _best(items: list[T], score: Callable[[T], Any]) -> list[T]:
    top = max(map(score, items), default=None)
    return [item for item in items if score(item) == top]


def _is_rooted(spelt: str) -> bool:
    return os.path.isabs(spelt) or spelt.startswith("~/")


def _quotes(quoted: str, text: str) -> bool:
    """The quoted line may have been cut short by wrapping."""
    quoted, text = squeeze(quoted), squeeze(text)
    return quoted == text or (len(quoted) >= 20 and text.startswith(quoted))


def _lines_like(document: Document, quoted: str) -> list[int]:
    return [number for number, text in enumerate(document.lines, 1) if _quotes(quoted, text)]


def _at_line(document: Document, frame: Frame) -> Spot | None:
    if not 1 <= frame.line <= len(document.lines):
        return None
    matches = frame.source is None or _quotes(frame.source, document.line_text(frame.line))
    return Spot(document, frame.line) if matches else None


def _moved(document: Document, frame: Frame) -> Spot | None:
    lines = _lines_like(document, frame.source) if frame.source else []
    return Spot(document, lines[0]) if len(lines) == 1 else None
