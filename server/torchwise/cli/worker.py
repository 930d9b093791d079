"""A process that checks the files it is sent, and the handle on one.

`multiprocessing` would start it with the current folder on `sys.path`, where a project's own `random.py` or
`signal.py` is imported in place of Python's. So this file is started as a script, and is given our own path.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    sys.path[:] = sys.argv[1:2]  # Our path may hold another copy of the package ahead of the one that is running.
    __import__("torchwise")
    sys.path[:] = sys.argv[2:]

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import threading
import traceback
from pathlib import Path
from typing import Any

from torchwise.cli.checker import Checker, Outcome, Task, log_to_stderr
from torchwise.ide.stack import call_deep


class WorkerDiedError(Exception):
    """The message says how."""


class Worker:
    def __init__(self, task: Task) -> None:
        """Raises `OSError`."""
        flags = ["-I"] * sys.flags.isolated + ["-S"] * sys.flags.no_site
        command = [sys.executable, *flags, __file__, str(Path(__file__).parents[2]), *sys.path]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._setup = pickle.dumps(task)

    def check(self, path: Path) -> Outcome:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        try:
            requests.write(self._setup + pickle.dumps(path))
            requests.flush()
            self._setup = b""
            outcome: Outcome = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            status = self.close()
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            raise WorkerDiedError(how + (", perhaps for lack of memory" if status == -9 else "")) from error
        return outcome

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> int:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()
        return self._process.wait()


def _serve() -> None:
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:  # The parent has finished, or died. Freeing every syntax tree would take a while.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    checker = Checker(inbox.get())
    with contextlib.suppress(BrokenPipeError):
        while True:
            pickle.dump(checker.check(inbox.get()), answers)
            answers.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl+C ends a worker at once, with no traceback.
    log_to_stderr()
    try:
        call_deep(_serve)
    except Exception:
        traceback.print_exc()
    os._exit(1)  # Python aborts on an ordinary exit while a thread reads standard input.
