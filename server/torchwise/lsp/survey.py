"""Checks the files that are not open, and from then on keeps their findings current.

It has a workspace of its own, which is dropped as a whole. Its jobs run only while the
open files need nothing.
"""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torchwise.ide.analysis import CancelledError
from torchwise.ide.workspace import Checked, Options
from torchwise.lsp.guarded import GuardedWorkspace
from torchwise.lsp.scheduler import Scheduler
from torchwise.lsp.sync import Buffer
from torchwise.project.discovery import source_files
from torchwise.project.settings import Settings, SettingsError
from torchwise.rules.finding import Severity
from torchwise.source.document import Document

Show = Callable[[Path, Checked | None], None]

_log = logging.getLogger("torchwise")


@dataclass(frozen=True)
class _Seen:
    severities: tuple[Severity, ...]
    reads: frozenset[Path]


@dataclass(frozen=True)
class Summary:
    files: int
    severities: Mapping[Severity, int]


class Survey:
    def __init__(self, scheduler: Scheduler, show: Show, on_bad_settings: Callable[[SettingsError], None]) -> None:
        """`show` is given the findings of closed files only."""
        self._scheduler, self._show, self._on_bad_settings = scheduler, show, on_bad_settings
        self._options = Options()
        self._mirror: _Mirror | None = None
        self._seen: dict[Path, _Seen] = {}
        self._pending: dict[Path, None] = {}
        """The first is next."""
        self._must_list = False
        self._takes_new_files = False
        self._task: asyncio.Task[None] | None = None
        self._listeners: list[Callable[[int, int], None]] = []

    async def run(self, on_progress: Callable[[int, int], None]) -> Summary | None:
        """None if it was cleared meanwhile. If it is cancelled, the files done so far stay current."""
        self._mirror = self._mirror or _Mirror(self._on_bad_settings)
        self._takes_new_files = True
        self._listeners.append(on_progress)
        self.changed_on_disk(())
        assert self._task is not None
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            if len(self._listeners) == 1:
                self._takes_new_files = False
                self._pending = {path: None for path in self._pending if path in self._seen}
            raise
        finally:
            self._listeners.remove(on_progress)
        if self._mirror is None:
            return None
        severities = Counter(severity for seen in self._seen.values() for severity in seen.severities)
        return Summary(len(self._seen), severities)

    def clear(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._forget(list(self._seen))
        self._mirror, self._task, self._pending = None, None, {}

    def configure(self, options: Options) -> None:
        self._options = options
        self.changed_on_disk(())

    def edited(self, path: Path) -> None:
        """An open file changed, or was closed."""
        if self._mirror is not None:
            closed = ((other, seen) for other, seen in self._seen.items() if other not in self._scheduler.buffers)
            readers = [other for other, seen in closed if other == path or path in seen.reads]
            self._pending = {**dict.fromkeys(readers), **self._pending}
            self._start()

    def changed_on_disk(self, paths: Iterable[Path]) -> None:
        """Any file may have gained or lost a caller, so all are looked at again. Most come from the cache."""
        if self._mirror is not None:
            self._must_list = True
            for path in paths:
                self.edited(path)
            self._start()

    def _start(self) -> None:
        if self._mirror is not None and (self._task is None or self._task.done()):
            self._task = asyncio.get_running_loop().create_task(self._drain(self._mirror))

    async def _drain(self, mirror: _Mirror) -> None:
        while self._must_list or self._pending:
            await self._scheduler.idle()
            try:
                if self._must_list:
                    await self._list(mirror)
                elif self._pending:
                    await self._check(mirror, next(iter(self._pending)))
            except Exception:
                _log.exception("internal error while checking the workspace")
            total = len(self._seen.keys() | self._pending.keys()) if self._listeners else 0
            for listener in self._listeners:
                listener(total - len(self._pending), total)

    async def _list(self, mirror: _Mirror) -> None:
        self._must_list = False
        try:
            files = await self._scheduler.in_background(partial(mirror.list, self._options))
        except CancelledError:
            self._must_list = True
            return
        self._forget(self._seen.keys() - files.keys())
        wanted = (path for path in (*self._pending, *files) if path in files)
        self._pending = dict.fromkeys(path for path in wanted if self._takes_new_files or path in self._seen)

    async def _check(self, mirror: _Mirror, path: Path) -> None:
        try:
            checked = await self._scheduler.in_background(partial(mirror.check, path, dict(self._scheduler.buffers)))
        except CancelledError:
            return
        except Exception:
            self._pending.pop(path, None)
            raise
        self._pending.pop(path, None)
        severities = tuple(finding.severity for finding in checked.findings)
        self._seen[path] = _Seen(severities, checked.reads)
        if path not in self._scheduler.buffers:
            self._show(path, checked)

    def _forget(self, paths: Iterable[Path]) -> None:
        for path in paths:
            del self._seen[path]
            if path not in self._scheduler.buffers:
                self._show(path, None)


class _Mirror:
    """The survey's workspace. Its methods are jobs, and run on the scheduler's thread."""

    def __init__(self, on_bad_settings: Callable[[SettingsError], None]) -> None:
        self._on_bad_settings = on_bad_settings
        self._options = Options()
        self._workspace = GuardedWorkspace(self._options, on_bad_settings)
        self._open: dict[Path, Document] = {}
        self._settings: dict[Path, object] = {}

    def list(self, options: Options, cancelled: Callable[[], bool]) -> dict[Path, None]:
        fresh, settings = GuardedWorkspace(options, self._on_bad_settings), {}

        def settings_in(folder: Path) -> Settings:
            if cancelled():
                raise CancelledError
            settings[folder] = fresh.settings(folder)
            return settings[folder]

        def unlisted(folder: Path) -> None:
            _log.warning("cannot list %s, so it was not checked", folder)

        files = dict.fromkeys(path for root in options.folders for path in source_files(root, settings_in, unlisted))
        markers = {folder: (found, (folder / "pyproject.toml").exists()) for folder, found in settings.items()}
        if options != self._options or any(self._settings.get(key, new) != new for key, new in markers.items()):
            self._workspace, self._options, self._open = fresh, options, {}
        self._settings = dict(markers)
        self._workspace.refresh()
        return files

    def check(self, path: Path, buffers: Mapping[Path, Buffer], cancelled: Callable[[], bool]) -> Checked:
        for closed in self._open.keys() - buffers.keys():
            self._workspace.close(closed)
        for buffer in buffers.values():
            if self._open.get(buffer.document.path) is not buffer.document:
                self._workspace.open(buffer.document)
        self._open = {opened: buffer.document for opened, buffer in buffers.items()}
        return self._workspace.examine(path, cancelled)
