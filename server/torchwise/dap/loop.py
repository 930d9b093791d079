"""Threads wait for input and post what they get here, so that all state is handled on one thread."""

from __future__ import annotations

import contextlib
import queue
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_TICK = 0.1


class Loop:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]]] = queue.SimpleQueue()

    def post(self, action: Callable[..., object], *args: Any) -> None:
        self._queue.put((action, args))

    def turn(self) -> None:
        """Run the next action, or return after a short wait for one."""
        try:
            action, args = self._queue.get(timeout=_TICK)
        except queue.Empty:
            return
        action(*args)


def in_background(work: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def serve_connections(server: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    """Each on a thread of its own, in the background."""

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                in_background(serve, server.accept()[0])

    in_background(accept)


@contextlib.contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Let `finally` blocks end the program that is being run."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
