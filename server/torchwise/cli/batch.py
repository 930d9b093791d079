"""Checks many files, in worker processes where that pays."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchwise.cli.records import Record, display_path, to_record
from torchwise.ide.diagnostics import unreadable
from torchwise.ide.stack import call_deep
from torchwise.ide.workspace import Options, Workspace
from torchwise.source.reading import UnreadableError

_BYTES_PER_WORKER = 60_000
"""A worker imports the package and parses shared modules again, which less work than this does not repay."""
_MAX_WORKERS = 8
_CHUNKS_PER_WORKER = 6

_log = logging.getLogger("torchwise")
_worker_workspace: Workspace | None = None


@dataclass(frozen=True)
class Outcome:
    path: Path
    records: tuple[Record, ...]
    crashed: bool = False


def log_to_stderr() -> None:
    logging.basicConfig(format="torchwise: %(message)s", level=logging.WARNING)


def check_files(files: Sequence[Path], options: Options, jobs: int | None = None) -> list[Outcome]:
    """One outcome a file, in order. The findings do not depend on `jobs`."""
    workers = min(jobs or _useful_workers(files), len(files))
    if workers > 1:
        from concurrent.futures.process import BrokenProcessPool

        try:
            return _check_in_workers(files, options, workers)
        except (BrokenProcessPool, OSError, NotImplementedError) as error:
            _log.warning("worker processes failed (%s); checking in this process", error)
    return _check_all(Workspace(options), files)


def _check_in_workers(files: Sequence[Path], options: Options, workers: int) -> list[Outcome]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # Neighbours go to one worker, since they import the same modules.
    size = max(len(files) // (workers * _CHUNKS_PER_WORKER), 1)
    chunks = [files[start : start + size] for start in range(0, len(files), size)]
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _start_worker, (options,))
    try:
        return [outcome for chunk in pool.map(_work, chunks) for outcome in chunk]
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(options: Options) -> None:
    global _worker_workspace
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl+C ends a worker at once, with no traceback.
    log_to_stderr()
    _worker_workspace = Workspace(options)


def _work(files: Sequence[Path]) -> list[Outcome]:
    assert _worker_workspace is not None
    return _check_all(_worker_workspace, files)


def _check_all(workspace: Workspace, files: Iterable[Path]) -> list[Outcome]:
    return call_deep(lambda: [_check(workspace, path) for path in files])


def _check(workspace: Workspace, path: Path) -> Outcome:
    try:
        checked = workspace.check(path)
    except UnreadableError as error:
        findings = workspace.selection(path).apply([unreadable(path, str(error))])
        return Outcome(path, tuple(to_record(finding, lambda path: None) for finding in findings))
    except Exception:
        _log.exception("internal error: %s was not checked", display_path(path))
        return Outcome(path, (), crashed=True)
    return Outcome(path, tuple(to_record(finding, checked.document) for finding in checked.findings))


def _useful_workers(files: Iterable[Path]) -> int:
    size = 0
    for path in files:
        try:
            size += min(path.stat().st_size, 20_000 if path.suffix == ".ipynb" else _BYTES_PER_WORKER)
        except OSError:
            continue
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_WORKERS, size // _BYTES_PER_WORKER)
