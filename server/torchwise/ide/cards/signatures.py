"""Signatures from the user's own torch, looked up in the background.

jedi takes seconds and much memory to read torch's stubs. It therefore runs in a process of its own, where it cannot
hold up a keystroke or meet the analysis thread's use of jedi, and which ends when nothing is asked.
"""

from __future__ import annotations

import importlib.util
import json
import logging
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger("torchwise")

READER = Path(__file__).with_name("signature_reader.py")


@dataclass(frozen=True)
class Signature:
    """Plain text from the user's files, not yet escaped."""

    overloads: tuple[str, ...]
    summary: str = ""
    """The docstring's first sentence."""


class _Installation(NamedTuple):
    site: Path
    stamp: int
    """Changes when torch is installed again."""


class Signatures:
    """Safe to call from any thread. Nothing starts until a name is asked for, and only `wait` waits."""

    def __init__(self, *, idle_seconds: float = 60, timeout_seconds: float = 60) -> None:
        self._idle, self._timeout = idle_seconds, timeout_seconds
        self._changed = threading.Condition()
        self._known: dict[tuple[_Installation, str], Signature | None] = {}
        self._waiting: deque[tuple[_Installation, str]] = deque()
        self._broken: set[_Installation] = set()
        self._thread: threading.Thread | None = None
        self._reader: _Reader | None = None
        self._is_closed = False

    def get(self, name: str, site_packages: Sequence[Path]) -> Signature | None:
        """The signature if it is known by now. If not, it is looked up next."""
        torch = _find_torch(site_packages) if _is_torchs(name) else None
        if torch is None:
            return None
        with self._changed:
            key = (torch, name)
            if key not in self._known:
                with suppress(ValueError):
                    self._waiting.remove(key)
                self._waiting.appendleft(key)
                self._wake()
            return self._known.get(key)

    def load(self, names: Iterable[str], site_packages: Sequence[Path]) -> None:
        """Look up names that may be hovered later."""
        wanted = [name for name in dict.fromkeys(names) if _is_torchs(name)]
        torch = _find_torch(site_packages) if wanted else None
        if torch is None:
            return
        with self._changed:
            keys = [(torch, name) for name in wanted]
            self._waiting.extend([key for key in keys if key not in self._known and key not in self._waiting])
            self._wake()

    def wait(self, seconds: float) -> bool:
        """Whether all that was asked for has been looked up within that time."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._waiting, seconds)

    @property
    def pid(self) -> int | None:
        """That of the reading process, while there is one."""
        reader = self._reader
        return reader.process.pid if reader else None

    def close(self) -> None:
        """End the process, and start no other. It also ends by itself when this one does."""
        with self._changed:
            self._is_closed = True
            self._wake()
            if self._reader:
                self._reader.process.kill()

    def _wake(self) -> None:
        if self._is_closed:
            self._waiting.clear()
        if self._waiting and self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="torchwise-signatures", daemon=True)
            self._thread.start()
        self._changed.notify_all()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed, self._idle)
                if not self._waiting:
                    reader, self._reader, self._thread = self._reader, None, None
                    break
                key = self._waiting[0]
            signature = self._look_up(*key)
            with self._changed:
                self._known[key] = signature
                with suppress(ValueError):
                    self._waiting.remove(key)
                self._changed.notify_all()
        if reader:
            reader.end()

    def _look_up(self, torch: _Installation, name: str) -> Signature | None:
        if torch in self._broken:
            return None
        try:
            if self._reader and (self._reader.torch != torch or self._reader.process.poll() is not None):
                self._end_reader()
            reader = self._reader = self._reader or _Reader(torch)
            return None if self._is_closed else reader.ask(name, self._timeout)
        except (OSError, ValueError) as error:
            # Trying again for every hover would cost seconds of CPU each time.
            self._broken.add(torch)
            self._end_reader()
            if not self._is_closed:
                log.warning("Hovers will lack signatures: could not read torch in %s (%s)", torch.site, error)
            return None

    def _end_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.end()


class _Reader:
    def __init__(self, torch: _Installation) -> None:
        self.torch = torch
        libraries = [_folder_of("jedi"), _folder_of("parso")]
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(READER), str(torch.site), *libraries],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=READER.parent,
            encoding="ascii",
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0) | getattr(subprocess, "IDLE_PRIORITY_CLASS", 0),
        )

    def ask(self, name: str, seconds: float) -> Signature | None:
        assert self.process.stdin and self.process.stdout
        watchdog = threading.Timer(seconds, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            print(json.dumps(name), file=self.process.stdin, flush=True)
            line = self.process.stdout.readline()
        finally:
            watchdog.cancel()
        if not line:
            raise OSError(f"no answer for {name}")
        overloads, summary = json.loads(line)
        return Signature(tuple(overloads), summary) if overloads else None

    def end(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass


def _is_torchs(name: str) -> bool:
    first, *others = name.split(".")
    return first == "torch" and bool(others) and all(part.isidentifier() for part in others)


def _find_torch(site_packages: Sequence[Path]) -> _Installation | None:
    for site in site_packages:
        with suppress(OSError, ValueError):
            return _Installation(site.absolute(), (site / "torch" / "__init__.py").stat().st_mtime_ns)
    return None


def _folder_of(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise OSError(f"{package} is not installed")
    return str(Path(spec.origin).parents[1])
