"""The last resort against an analysis that does not end. The engine's budgets, which count steps, come first."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

SECONDS_PER_FILE = 120
_POLL = 0.1


class OutOfTime(BaseException):
    """Passes every guard against crashes. It can strike anywhere, so drop the caches that the work was filling."""


def call_within(seconds: float, function: Callable[[], T]) -> T:
    """Raises `OutOfTime` once the process has spent `seconds` of processor time on it. 0 is no limit.

    Processor time does not pass while the machine is busy with others, or asleep.
    """
    if not seconds:
        return function()
    thread, deadline = threading.get_ident(), time.process_time() + seconds
    done, striking = threading.Event(), threading.Lock()

    def watch() -> None:
        while not done.wait(_POLL):
            if time.process_time() > deadline:
                import ctypes

                with striking:
                    if not done.is_set():
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(OutOfTime))
                return

    threading.Thread(target=watch, name="torchwise-deadline", daemon=True).start()
    try:
        return function()
    finally:
        with striking:
            done.set()
