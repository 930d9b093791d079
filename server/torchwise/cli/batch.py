"""Checks many files, in worker processes where that pays."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from torchwise.cli.cache import Cache
from torchwise.cli.checker import Checker, Outcome, Task
from torchwise.cli.progress import Progress
from torchwise.cli.sharing import chunks, useful_workers
from torchwise.ide.stack import call_deep
from torchwise.ide.workspace import Options

if TYPE_CHECKING:
    from torchwise.cli.worker import Worker

_log = logging.getLogger("torchwise")


def check_files(
    files: Sequence[Path], options: Options, jobs: int | None, seconds: float, cache_folder: Path | None = None
) -> list[Outcome]:
    """One outcome a file, in order. The findings depend on neither `jobs` nor the cache."""
    cache = Cache(cache_folder, options) if cache_folder else None
    outcomes = call_deep(lambda: {path: known for path in files if cache and (known := cache.load(path))})
    due = [path for path in files if path not in outcomes]
    workers = min(jobs or useful_workers(due), len(due))
    task = Task(options, seconds, needs_proofs=cache is not None)
    with Progress(len(due)) as progress:

        def keep(outcome: Outcome) -> None:
            if cache:
                cache.save(outcome)
            outcomes[outcome.path] = replace(outcome, proof=None)
            progress.advance()

        def check_the_rest() -> None:
            checker = Checker(task)
            for path in files:
                if path not in outcomes:
                    keep(checker.check(path))

        if workers > 1:
            _Pool(task, keep).run(due, workers)
        call_deep(check_the_rest)
    if cache:
        cache.close()
    return [outcomes[path] for path in files]


class _Pool:
    """A thread feeds each worker. Files are left over only where no worker can be started."""

    def __init__(self, task: Task, keep: Callable[[Outcome], None]) -> None:
        self._task, self._keep = task, keep
        self._chunks: deque[Sequence[Path]] = deque()
        self._workers: list[Worker] = []
        self._stopped = False

    def run(self, files: Sequence[Path], workers: int) -> None:
        self._chunks.extend(chunks(files, workers))
        threads = [threading.Thread(target=self._feed, daemon=True) for _ in range(workers)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(0.2)  # An endless wait would not hear Ctrl+C on Windows.
        finally:
            self._stopped = True
            for worker in self._workers:
                worker.kill()

    def _take(self) -> Iterable[Path]:
        with contextlib.suppress(IndexError):
            while not self._stopped:
                yield from self._chunks.popleft()

    def _feed(self) -> None:
        from torchwise.cli.worker import Worker, WorkerDiedError

        worker = None
        for path in self._take():
            # The first death may be due to the memory that earlier files took, or to something outside.
            for is_retry in (False, True):
                if self._stopped:
                    return
                try:
                    if worker is None:
                        worker = Worker(self._task)
                        self._workers.append(worker)
                    self._keep(worker.check(path))
                    break
                except WorkerDiedError as error:
                    worker = None
                    if is_retry:
                        checker = Checker(self._task)
                        self._keep(checker.failure(path, f"its worker process {error}", crashed=True))
                except OSError as error:
                    _log.warning("a worker process could not be started (%s); going on without it", error)
                    return
        if worker is not None:
            worker.close()
