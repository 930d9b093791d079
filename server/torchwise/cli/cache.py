"""Keeps each file's findings between runs of `check`, for as long as all that they rest on is unchanged."""

from __future__ import annotations

import hashlib
import os
import sys
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torchwise
from torchwise.cli.cache_folder import CacheFolder
from torchwise.cli.checker import Outcome
from torchwise.cli.proofs import Verifier, digest
from torchwise.cli.records import Place, Record
from torchwise.ide.workspace import Options, Workspace
from torchwise.project.project import Project
from torchwise.rules.finding import Severity


class Cache:
    """For one run, during which files are taken not to change. Use it on a thread from `ide.stack`."""

    def __init__(self, folder: Path, options: Options) -> None:
        self._folder = CacheFolder(folder)
        self._workspace = Workspace(options)
        self._program = _program_digest()
        self._verifiers: dict[Project, Verifier] = {}
        self._has_grown = False

    def load(self, path: Path) -> Outcome | None:
        if (entry := self._folder.get(self._key(path))) is None:
            return None
        project = self._workspace.project(path)
        if project not in self._verifiers:
            self._verifiers[project] = Verifier(project)
        try:
            proof, records = entry
            if str(path) in proof[0] and self._verifiers[project].holds(proof):
                return Outcome(path, tuple(_record(*record) for record in records))
        except Exception:  # Whatever is wrong with an entry, the file is simply checked again.
            return None
        return None

    def save(self, outcome: Outcome) -> None:
        if outcome.proof is not None:
            self._folder.put(self._key(outcome.path), [outcome.proof, [*map(_plain, outcome.records)]])
            self._has_grown = True

    def close(self) -> None:
        if self._has_grown:
            self._folder.prune()

    def _key(self, path: Path) -> str:
        return digest(repr((self._program, path, self._workspace.project_key(path), self._workspace.selection(path))))


def _program_digest() -> str:
    """Of our own files, since a checkout or an editable install changes without a new version."""
    total = hashlib.sha256(f"{torchwise.__version__} {sys.version}".encode())
    for folder, folders, files in os.walk(Path(torchwise.__file__).parent):
        folders[:] = sorted(set(folders) - {"__pycache__", "runtime", "lsp", "dap"})
        for name in sorted(files):
            try:
                with open(os.path.join(folder, name), "rb") as file:
                    total.update(os.fsencode(name) + file.read())
            except OSError:
                continue
    return total.hexdigest()


def _plain(record: Record) -> list[object]:
    def place(at: Place) -> list[object]:
        return [str(at.path), *astuple(at)[1:]]

    related = [(place(at), text) for at, text in record.related]
    return [record.code, record.rule, record.severity.value, record.message, place(record.place), related, record.fixes]


def _record(code: str, rule: str, severity: str, message: str, at: Any, related: Any, fixes: Any) -> Record:
    notes = tuple((_place(*place), text) for place, text in related)
    titles = tuple((title, safe) for title, safe in fixes)
    return Record(code, rule, Severity(severity), message, _place(*at), notes, titles)


def _place(path: str, cell: int | None, line: int, column: int, end_line: int, end_column: int, lines: Any) -> Place:
    return Place(Path(path), cell, line, column, end_line, end_column, tuple(lines))
