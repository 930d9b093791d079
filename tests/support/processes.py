"""Looks at other processes."""

import os
import sys
import time
from pathlib import Path


def is_running(pid):
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except ProcessLookupError:
        return False
    except FileNotFoundError:
        return sys.platform != "linux"


def eventually(condition, patience=60):
    """The condition's first true result, or its last."""
    deadline = time.monotonic() + patience
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


def have_ended(pids):
    return eventually(lambda: not any(map(is_running, pids)))


def children(pid):
    """Linux only."""
    found = []
    for entry in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent = entry.read_text().rpartition(")")[2].split()[:2]
        except (OSError, ValueError):
            continue
        if int(parent) == pid and state != "Z":
            found.append(int(entry.parent.name))
    return found
