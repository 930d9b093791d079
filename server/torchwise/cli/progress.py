"""A progress bar on standard error. It appears only on a terminal, once a run has taken a while."""

from __future__ import annotations

import os
import sys
import threading
import time

DELAY = 1.0
_REFRESH = 0.2
_WIDTH = 30


class Progress:
    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._counting = threading.Lock()
        self._finished = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)

    def __enter__(self) -> Progress:
        if self._total and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            self._painter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._painter.is_alive():
            self._painter.join()

    def advance(self) -> None:
        with self._counting:
            self._done += 1

    def _paint(self) -> None:
        started, line = time.monotonic(), ""
        while not self._finished.wait(_REFRESH if line else DELAY):
            filled = _WIDTH * self._done // self._total
            figures = f"{self._done}/{self._total} files, {time.monotonic() - started:.0f} s"
            line = f"Checking [{'#' * filled:<{_WIDTH}}] {figures}"
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            line = line if len(line) < columns else figures[: columns - 1]  # A line that wraps cannot be redrawn.
            print(line, end="\r", file=sys.stderr, flush=True)
        if line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)
