"""Runs a program without a shell, and never waits for it beyond a limit."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

_KEPT_OUTPUT = 16_000


@dataclass(frozen=True)
class Ended:
    status: int | None
    """None if it had to be stopped."""
    output: str
    """The end of stdout and stderr together."""


def run(
    command: Sequence[str],
    seconds: float,
    cancelled: Callable[[], bool],
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
) -> Ended:
    """Raises `OSError` if it cannot start. Output goes to a file, since a stray child could hold a pipe open."""
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=cwd, env=env, start_new_session=True
        )
        try:
            while process.poll() is None and time.monotonic() < deadline and not cancelled():
                time.sleep(0.02)
            status = process.poll()
        finally:
            _stop(process)
        output.seek(max(output.seek(0, os.SEEK_END) - _KEPT_OUTPUT, 0))
        return Ended(status, output.read(_KEPT_OUTPUT).decode(errors="replace").strip())


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):  # A process stuck in a GPU driver cannot be killed.
        process.wait(2)
