"""Ends a process and all that it started."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path


def kill_tree(process: subprocess.Popen[bytes]) -> None:
    """`process` must lead its own process group. Descendants that left the group are found by their parents."""
    if sys.platform == "win32":
        if process.poll() is None:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)
        return
    descendants = _descendants(process.pid) if process.returncode is None else []
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for pid in descendants:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def _descendants(root: int) -> list[int]:
    children = defaultdict(list)
    for pid, parent in _parents():
        children[parent].append(pid)
    found = list(children.pop(root, []))
    for pid in found:
        found += children.pop(pid, [])
    return found


def _parents() -> list[tuple[int, int]]:
    pairs = []
    if sys.platform == "linux":
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, IndexError):
                pairs.append((int(entry.name), int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])))
        return pairs
    with contextlib.suppress(OSError):
        table = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True, check=False).stdout
        pairs = [(int(pid), int(parent)) for pid, parent in map(bytes.split, table.splitlines())]
    return pairs
