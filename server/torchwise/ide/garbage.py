"""Collects garbage where it is cheapest: between runs, when their heaps are dead and need no tracing."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_THRESHOLDS = (400_000, 10, 200)
"""Only a very long run reaches the first. A full collection also walks every syntax tree, so it is rare."""
_WORTH_COLLECTING = 20_000
_WORTH_COLLECTING_IN_BATCH = 150_000
"""Most files then need one collection, and each syntax tree is walked once rather than twice."""
_between_runs = _WORTH_COLLECTING
_chores: list[Callable[[], None]] = []


@contextmanager
def starting() -> Iterator[None]:
    """For a process's imports, which make no garbage and whose objects stay for good."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def prepare() -> None:
    gc.set_threshold(*_THRESHOLDS)


def prefer_speed() -> None:
    """For a process that nobody is typing in, and that may hold a few more megabytes."""
    global _between_runs
    _between_runs = _WORTH_COLLECTING_IN_BATCH
    atexit.register(gc.freeze)  # Python would otherwise trace and free every tree as it exits.


def before_collecting(chore: Callable[[], None]) -> None:
    """For freeing what is dead by cheaper means. It waits, as a draft has no time for that either."""
    _chores.append(chore)


def _do_chores() -> None:
    while _chores:
        _chores.pop()()


def after_run() -> None:
    _do_chores()
    if gc.get_count()[0] > _between_runs:
        gc.collect(0)


def between_files() -> None:
    """Also frees the instances that outlived a collection, as the methods of a class share one."""
    _do_chores()
    young, collections, _ = gc.get_count()
    if collections or young > _WORTH_COLLECTING:
        gc.collect(1)
