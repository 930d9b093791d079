"""The user's cache folder, as a store that may lose anything at any time and never fails."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

MAX_BYTES = 100_000_000
_BLOCK = 4096
"""What the smallest file takes on disk."""
_MAX_ENTRY = 20_000_000
_OURS = re.compile(r"[0-9a-f]{40}\.z(\w{8})?")
"""An entry, or what a killed process left of one."""


def default_folder() -> Path | None:
    """Never a relative path, which would lie in the project that is being checked."""
    home = os.path.expanduser("~")
    system = {"win32": os.environ.get("LOCALAPPDATA", ""), "darwin": os.path.join(home, "Library", "Caches")}
    shared = (os.environ.get("XDG_CACHE_HOME", ""), system.get(sys.platform, ""), os.path.join(home, ".cache"))
    choices = (os.environ.get("TORCHWISE_CACHE_DIR", ""), *(os.path.join(base, "torchwise") for base in shared))
    return next((Path(choice, "check") for choice in choices if os.path.isabs(choice)), None)


class CacheFolder:
    """Entries are JSON in zlib's format, whose checksum exposes damage. Keys are 40 hexadecimal digits."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Any:
        path = self._folder / f"{key}.z"
        try:
            if not path.is_file() or not self._is_private():
                return None
            with path.open("rb") as file:
                unpacker = zlib.decompressobj()
                data = unpacker.decompress(file.read(_MAX_ENTRY), _MAX_ENTRY)
            stored_key, value = json.loads(data)
        except (OSError, zlib.error, ValueError, TypeError, RecursionError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return value if unpacker.eof and stored_key == key else None

    def put(self, key: str, value: object) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._is_private():
                return
            descriptor, name = tempfile.mkstemp(prefix=f"{key}.z", dir=self._folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(zlib.compress(json.dumps([key, value]).encode(), 1))
                os.replace(name, self._folder / f"{key}.z")
            except BaseException:
                os.unlink(name)
                raise

    def prune(self) -> None:
        """Delete the entries that were used longest ago, down to the limit."""
        with contextlib.suppress(OSError), os.scandir(self._folder) as listing:
            entries = [(entry.stat(), entry.path) for entry in listing if _OURS.fullmatch(entry.name)]
            total = 0
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
                total += max(status.st_size, _BLOCK)
                if total > MAX_BYTES:
                    with contextlib.suppress(OSError):
                        os.unlink(path)

    def _is_private(self) -> bool:
        """Another user who can write there could hide findings."""
        if sys.platform == "win32":
            return True
        status = self._folder.stat()
        return status.st_uid == os.geteuid() and not status.st_mode & 0o022
