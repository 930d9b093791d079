"""Threads with a stack deep enough for the analysis."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_STACK_MEBIBYTES = (255, 64, 16)
"""Windows refuses 256. Only the pages that are touched cost memory, but `ulimit -v` counts them all."""


def start_deep_thread(target: Callable[[], object]) -> threading.Thread:
    for size in _STACK_MEBIBYTES:
        previous = threading.stack_size(size << 20)
        try:
            thread = threading.Thread(target=target, name="torchwise-analysis", daemon=True)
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
