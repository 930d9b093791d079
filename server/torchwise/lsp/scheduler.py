"""Keeps every open file's analysis current, off the request loop.

All methods run on the event loop. The workspace is touched only by jobs, which one thread runs in order,
so a job sees exactly the edits that were made before it was submitted.
"""

from __future__ import annotations

import asyncio
import logging
import queue
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from torchwise.ide import garbage
from torchwise.ide.analysis import CancelledError
from torchwise.ide.stack import start_deep_thread
from torchwise.ide.workspace import Checked
from torchwise.lsp.guarded import GuardedWorkspace
from torchwise.lsp.sync import Buffer

T = TypeVar("T")

DEBOUNCE_SECONDS = 0.04
"""The longest wait for another edit. There is none after a pause, and little if the last analysis was quick."""
_BURST_SECONDS = 0.15
QUIET_SECONDS = 0.3
"""How long after the last change background work may start."""

_log = logging.getLogger("torchwise")


@dataclass
class Result:
    buffer: Buffer
    checked: Checked | None
    """None if even reporting a failure failed."""
    generation: int
    detailed: Checked | None = None
    """The same with hover facts, once they have been asked for."""

    @property
    def is_draft(self) -> bool:
        return self.checked is not None and self.checked.analysis.is_draft

    @property
    def is_large(self) -> bool:
        return self.checked is not None and self.checked.analysis.is_large

    @property
    def reads(self) -> frozenset[Path]:
        return self.checked.reads if self.checked else frozenset()


class Scheduler:
    def __init__(self, workspace: GuardedWorkspace, on_result: Callable[[Result], None]) -> None:
        self.buffers: dict[Path, Buffer] = {}
        self.results: dict[Path, Result] = {}
        self.last_detailed: dict[Path, Checked] = {}
        """The latest with hover facts, which may be of an earlier text."""
        self._workspace = workspace
        self._on_result = on_result
        self._stale: dict[Path, int | None] = {}
        """Each with the line last edited, until its draft is out. The last entry is the most urgent."""
        self._generation = 0
        """Rises with every change, which makes the analysis in progress worthless."""
        self._submitted = 0
        self._not_before = 0.0
        self._hurried = asyncio.Event()
        self._last_duration = 0.0
        self._pump: asyncio.Task[None] | None = None
        self._recording: tuple[Path, int, asyncio.Future[Checked | None]] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._jobs: queue.SimpleQueue[tuple[Callable[[GuardedWorkspace], Any], Future[Any]]] = queue.SimpleQueue()
        start_deep_thread(self._work)

    def submit(self, job: Callable[[GuardedWorkspace], T]) -> Future[T | None]:
        """The future gives None if the job crashed, which is logged."""
        future: Future[T | None] = Future()
        self._submitted += 1
        self._jobs.put((job, future))
        return future

    async def idle(self) -> None:
        """Wait until the open files are analysed and the user has paused."""
        loop = asyncio.get_running_loop()
        while (pause := self._not_before + QUIET_SECONDS - loop.time()) > 0 or self._stale:
            await asyncio.sleep(max(pause, DEBOUNCE_SECONDS))

    async def in_background(self, job: Callable[[Callable[[], bool]], T]) -> T:
        """Run a job that gives way to everything else. It polls its argument, and raises `CancelledError` if told to.

        So does this method, if anything changed while the job ran.
        """
        state, abandoned = (self._generation, self._submitted + 1), False

        def cancelled() -> bool:
            return abandoned or state != (self._generation, self._submitted)

        def attempt(_: GuardedWorkspace) -> tuple[T] | Exception:
            try:
                return (job(cancelled),)
            except Exception as error:
                return error

        try:
            outcome = await asyncio.wrap_future(self.submit(attempt))
        except asyncio.CancelledError:
            abandoned = True
            raise
        if outcome is None or cancelled():
            raise CancelledError
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]

    def update(self, buffer: Buffer, *, edited_line: int | None = None) -> None:
        path = buffer.document.path
        self.buffers[path] = buffer
        self.submit(lambda workspace: workspace.open(buffer.document))
        is_typing = edited_line is not None and asyncio.get_running_loop().time() < self._not_before + _BURST_SECONDS
        self.invalidate(self.readers([path]), delay=min(self._last_duration, DEBOUNCE_SECONDS) if is_typing else 0)
        self._stale.pop(path, None)
        self._stale[path] = edited_line

    def close(self, path: Path) -> None:
        for table in (self.buffers, self.results, self.last_detailed, self._stale):
            table.pop(path, None)
        self.submit(lambda workspace: workspace.close(path))
        self.invalidate(self.readers([path]))
        self._wake_waiters()

    def readers(self, paths: Iterable[Path]) -> list[Path]:
        changed = set(paths)
        return [path for path, result in self.results.items() if not changed.isdisjoint(result.reads)]

    def invalidate(self, paths: Iterable[Path], *, delay: float = 0) -> None:
        """Analyse these open files again, after those that are already waiting."""
        loop = asyncio.get_running_loop()
        self._stale = {**dict.fromkeys(path for path in paths if path not in self._stale), **self._stale}
        self._generation += 1
        self._not_before = loop.time() + delay
        if self._pump is None or self._pump.done():
            self._pump = loop.create_task(self._drain())

    def hurry(self) -> None:
        """The user has stopped typing to ask for something, so do not wait for another edit."""
        self._not_before = min(self._not_before, asyncio.get_running_loop().time())
        self._hurried.set()

    def stop(self) -> None:
        self._stale.clear()
        self._generation += 1
        self._wake_waiters()

    def is_busy_with_large(self, path: Path, *, facts: bool = False) -> bool:
        result = self.results.get(path)
        return result is not None and result.is_large and (path in self._stale or (facts and not result.detailed))

    async def current(self, buffer: Buffer, *, draft: bool = False) -> Checked | None:
        """Wait for a buffer's analysis, or only for its `draft`. None if the buffer was edited or closed meanwhile."""
        path = buffer.document.path
        while self.buffers.get(path) is buffer and path in self._stale:
            if draft and path in self.results and self.results[path].generation == self._generation:
                break
            self._stale[path] = self._stale.pop(path)
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter
        result = self.results.get(path)
        return result.checked if result and result.buffer is buffer is self.buffers.get(path) else None

    async def detailed(self, buffer: Buffer) -> Checked | None:
        """As `current`, with hover facts. Recording them takes time that the squiggles should not wait for."""
        path = buffer.document.path
        while await self.current(buffer):
            result, generation = self.results[path], self._generation
            if result.detailed is None:
                if self._recording is None or self._recording[:2] != (path, generation):
                    job = asyncio.wrap_future(self._check(path, None, generation, facts=True))
                    self._recording = path, generation, job
                checked = await asyncio.shield(self._recording[2])
                if generation != self._generation:
                    continue
                result.detailed = checked
                if checked is not None:
                    self.last_detailed[path] = checked
            return result.detailed
        return None

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._stale:
            if (pause := self._not_before - loop.time()) > 0:
                self._hurried.clear()
                timer = loop.call_later(pause, self._hurried.set)
                await self._hurried.wait()
                timer.cancel()
                continue
            path, generation = next(reversed(self._stale)), self._generation
            focus, started = self._stale[path], loop.time()
            checked = await asyncio.wrap_future(self._check(path, focus, generation))
            if focus is not None:
                self._last_duration = loop.time() - started
            if generation == self._generation:
                self.results[path] = Result(self.buffers[path], checked, generation)
                if self.results[path].is_draft:
                    self._stale[path] = None
                else:
                    del self._stale[path]
                try:
                    self._on_result(self.results[path])
                except Exception:
                    _log.exception("could not publish the findings in %s", path)
            self._wake_waiters()
        self._jobs.put((lambda _: garbage.between_files(), Future()))

    def _check(self, path: Path, focus: int | None, generation: int, *, facts: bool = False) -> Future[Checked | None]:
        def cancelled() -> bool:
            return generation != self._generation

        def job(workspace: GuardedWorkspace) -> Checked | None:
            if cancelled():
                return None
            workspace.distrust_disk()
            try:
                checked = workspace.examine(path, cancelled, focus=focus, facts=facts, draft=focus is not None)
            except CancelledError:
                return None
            return replace(checked, findings=()) if workspace.is_excluded(path) else checked

        return self.submit(job)

    def _wake_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _work(self) -> None:
        while True:
            job, future = self._jobs.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job(self._workspace))
                except Exception:
                    _log.exception("internal error")
                    future.set_result(None)
