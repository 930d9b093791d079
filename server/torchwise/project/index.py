"""Answers project-wide questions from the files' text alone, which is cheap enough for a keystroke."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from torchwise.project import patterns

MAX_FILES = 10_000
_MAX_PATTERNS = 4_000
"""Whose matches are remembered. Many hold a name, which changes with each key while it is typed."""
_SKIPPED = frozenset({"node_modules", "site-packages", "__pycache__", "venv"})
_IMPORT = re.compile(r"\n[ \t]*(?=[fi])(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|.*)")
"""A search that starts with a line break is several times faster than one with `^`."""
_LIBRARIES = frozenset({"torch", "torchvision", "numpy", *sys.stdlib_module_names})
_WORD = re.compile(r"\w+")


@lru_cache(maxsize=1024)
def is_test(path: Path, root: Path) -> bool:
    parts = path.relative_to(root).parts if path.is_relative_to(root) else (path.name,)
    return any(part in ("test", "tests", "testing", "conftest.py") or part.startswith("test_") for part in parts)


class _Want(NamedTuple):
    """A name that an import asks for."""

    name: str
    below: tuple[str, ...] = ()
    """The parts of the folder that a relative import stays in."""
    is_module: bool = False
    """Whether a package of that name does not count."""


def _offers(path: Path, names: set[str], want: _Want) -> bool:
    is_named = path.stem == want.name if want.is_module else want.name in names
    return is_named and path.parts[: len(want.below)] == want.below


class _Text:
    def __init__(self, text: str) -> None:
        self.source = text
        self.text = re.sub(r"\r(?!\n)", "\n", text) if "\r" in text else text
        self.wants: frozenset[_Want] | None = None
        self._matches: dict[str, bool] = {}

    def matches(self, pattern: str) -> bool:
        if pattern not in self._matches:
            self._matches[pattern] = patterns.pattern(pattern).occurs_in(self.text)
        return self._matches[pattern]

    @cached_property
    def imports(self) -> list[tuple[str, list[str]]]:
        """Each import's top-level package, empty if it is relative, and all the names in it."""
        found = []
        for module, names in _IMPORT.findall(f"\n{self.text}"):
            for part in [f"{module} {names}"] if module else names.split(","):
                words = _WORD.findall(part)
                found.append(("" if module.startswith(".") or not words else words[0], words))
        return [(top, words) for top, words in found if top not in _LIBRARIES]


class Index:
    """Tests are left out: they call everything with CPU tensors, which says nothing about real use."""

    def __init__(self, root: Path, read: Callable[[Path], str], buffers: Callable[[], Iterable[Path]]) -> None:
        self._root = root
        self._read = read
        self._buffers = buffers
        self._paths: dict[Path, int] = {}
        """Each with its place in their order."""
        self._is_listed = False
        self._texts: dict[Path, _Text] = {}
        self._doubted: set[Path] = set()
        """Files whose text may have changed."""
        self._edits: dict[Path, int] = {}
        """When each last changed, by a count of all changes."""
        self._clock = 0
        self._hits: dict[str, tuple[int, tuple[Path, ...]]] = {}
        """Each with the count at which it was right."""
        self._by_name: dict[str, list[Path]] = {}
        self._offers: dict[_Want, frozenset[Path]] = {}
        self._reached: dict[Path, set[Path]] = {}

    def clear(self) -> None:
        """Any file may have changed, appeared or vanished."""
        self._is_listed = False
        self._doubted.update(self._texts)

    def changed(self, path: Path) -> None:
        self._doubted.add(path)
        if path not in self._paths and not is_test(path, self._root):
            self._is_listed = False

    def files_matching(self, pattern: str) -> tuple[Path, ...]:
        files = self._files()
        known = self._hits.get(pattern)
        if known is not None and known[0] == self._clock:
            return known[1]
        if len(self._hits) > _MAX_PATTERNS:
            self._hits.clear()
        occurs_in = patterns.pattern(pattern).occurs_in
        if known is None:
            hits = tuple(path for path in files if occurs_in(self._text(path).text))
        else:
            hits = known[1]
            for path, time in self._edits.items():
                if time > known[0] and path in files and self._text(path).matches(pattern) != (path in set(hits)):
                    hits = tuple(sorted({path}.symmetric_difference(hits), key=files.__getitem__))
        self._hits[pattern] = self._clock, hits
        return hits

    def files_naming(self, name: str) -> list[Path]:
        return list(self.files_matching(rf"{re.escape(name)}\b(?<!\w{re.escape(name)})"))

    def text(self, path: Path) -> str:
        return self._text(path).text

    def matches(self, path: Path, pattern: str) -> bool:
        return self._text(path).matches(pattern)

    def imports(self, importer: Path, path: Path) -> bool:
        """Whether an import of the project's own code names the module, or a package around it that may export it."""
        return importer != path and any(_offers(path, self._names(path), want) for want in self._wants(importer))

    def reaches(self, importer: Path, path: Path) -> bool:
        """Whether a chain of imports may lead from one file to the other."""
        self._files()
        if importer not in self._reached:
            seen, pending, met = {importer}, [importer], set[_Want]()
            while pending:
                for want in self._wants(pending.pop()) - met:
                    met.add(want)
                    found = self._offering(want) - seen
                    seen |= found
                    pending += found
            self._reached[importer] = seen
        return path in self._reached[importer]

    def _wants(self, importer: Path) -> frozenset[_Want]:
        text = self._text(importer)
        if text.wants is None:
            near, wants = importer.parent.parent.parts, set[_Want]()
            for top, words in text.imports:
                if top:
                    wants.add(_Want(top))
                else:
                    wants.update(_Want(word, near) for word in words[:-1] or words)
                    wants.update(_Want(word, near, is_module=True) for word in words[-1:])
            text.wants = frozenset(wants)
        return text.wants

    def _names(self, path: Path) -> set[str]:
        """The module's own, and those of the packages around it."""
        root = self._root.parts
        return {*(path.parts[len(root) : -1] if path.parts[: len(root)] == root else ()), path.stem}

    def _offering(self, want: _Want) -> frozenset[Path]:
        files = self._files()
        if not self._by_name:
            for path in files:
                for name in self._names(path):
                    self._by_name.setdefault(name, []).append(path)
        if want not in self._offers:
            named = self._by_name.get(want.name, ())
            self._offers[want] = frozenset(path for path in named if _offers(path, {want.name}, want))
        return self._offers[want]

    def _text(self, path: Path) -> _Text:
        if self._doubted:
            self._reread()
        text = self._texts.get(path)
        if text is None:
            text = self._texts[path] = _Text(self._read(path))
        return text

    def _reread(self) -> None:
        while self._doubted:
            old = self._texts.get(path := self._doubted.pop())
            if old is None or old.source == (source := self._read(path)):
                continue
            new = self._texts[path] = _Text(source)
            self._clock += 1
            self._edits[path] = self._clock
            if old.wants is not None and new.imports == old.imports:
                new.wants = old.wants
            elif old.wants is not None:
                self._reached.clear()

    def _files(self) -> dict[Path, int]:
        self._reread()
        if not self._is_listed:
            paths = sorted(path for path in {*self._walk(), *self._buffers()} if not is_test(path, self._root))
            if paths != list(self._paths):
                self._paths = {path: place for place, path in enumerate(paths)}
                for table in (self._by_name, self._offers, self._reached, self._hits, self._edits):
                    table.clear()
            self._is_listed = True
        return self._paths

    def _walk(self) -> list[Path]:
        found: list[Path] = []
        for visited, (folder, folders, files) in enumerate(os.walk(self._root)):
            if "pyvenv.cfg" in files or "conda-meta" in folders:
                folders.clear()
                continue
            folders[:] = sorted(name for name in folders if name not in _SKIPPED and not name.startswith("."))
            found += [Path(folder, name) for name in sorted(files) if name.endswith((".py", ".ipynb"))]
            if max(len(found), visited) >= MAX_FILES:
                break
        return found
