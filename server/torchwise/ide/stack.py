"""Threads with a stack deep enough for the analysis."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_STACK_MEBIBYTES = (255, 64, 16)
"""Windows refuses 256. Only the pages that are touched cost memory, but `ulimit -v` counts them all."""
_FRAME_SLOTS = 1 << 17


def _with_room_for_frames(target: Callable[[], object]) -> Callable[[], object]:
    """CPython keeps frames in blocks of 16 kB, and maps and unmaps one each time a call crosses into it.

    That costs an interpreter of trees a tenth of its time. One huge frame gets a block of twice its size, and all
    the frames below it fit in the other half.
    """

    def run() -> object:
        return target()

    run.__code__ = run.__code__.replace(co_stacksize=_FRAME_SLOTS)
    return run


def start_deep_thread(target: Callable[[], object]) -> threading.Thread:
    for size in _STACK_MEBIBYTES:
        previous = threading.stack_size(size << 20)
        try:
            thread = threading.Thread(target=_with_room_for_frames(target), name="torchwise-analysis", daemon=True)
            thread.start()
            break
        except RuntimeError:
            if size == _STACK_MEBIBYTES[-1]:
                raise
        finally:
            threading.stack_size(previous)
    return thread


def call_deep(function: Callable[[], T]) -> T:
    """Call `function` on a deep stack and wait for it."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    thread = start_deep_thread(work)
    while thread.is_alive():
        thread.join(0.2)  # An endless wait would not hear Ctrl+C on Windows.
    return outcome.result()
