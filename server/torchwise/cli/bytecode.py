"""Bytecode for the extension's libraries, on a Python that it ships none for, or in a read-only folder."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import subprocess
import sys
import threading
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from torchwise.cli.cache_folder import CacheFolder, default_folder

_PACKAGE = Path(__file__).parents[1]
_ANALYSIS = ("engine", "library", "rules")
"""Most of what the first squiggle needs."""
_HELPER = "import sys; sys.path.insert(0, sys.argv[1]); from torchwise.cli.bytecode import compile_all; compile_all()"


class _Loader(SourceFileLoader):
    """Keeps bytecode in the user's cache if it cannot go beside the source. Python checks it as it does any.

    `sys.pycache_prefix` would also hide the bytecode that Python itself ships.
    """

    def get_data(self, path: str) -> bytes:
        cache = _cache() if path.endswith(".pyc") and not os.path.isfile(path) else None
        kept = cache and cache.get(_key(path))
        return base64.b64decode(kept) if kept else super().get_data(path)

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        super().set_data(path, data, **options)
        if not os.path.isfile(path) and (cache := _cache()):
            cache.put(_key(path), base64.b64encode(data).decode())


def cache_if_read_only() -> None:
    """For later imports from the folder that holds this package."""

    def is_bundled(path: str) -> bool:
        return Path(path).is_relative_to(_PACKAGE.parent)

    def finder(path: str) -> FileFinder:
        if not is_bundled(path):
            raise ImportError
        return FileFinder(path, (_Loader, SOURCE_SUFFIXES))

    sys.path_hooks.insert(0, finder)
    for path in list(filter(is_bundled, sys.path_importer_cache)):
        del sys.path_importer_cache[path]


def compile_ahead() -> None:
    """If the analysis has no bytecode yet, have another process make it while this one imports pygls."""

    def run_helper() -> None:
        command, nothing = [sys.executable, "-I", "-S", "-c", _HELPER, str(_PACKAGE.parent)], subprocess.DEVNULL
        with contextlib.suppress(OSError):
            subprocess.run(command, stdin=nothing, stdout=nothing, stderr=nothing, check=False)

    source = str(_PACKAGE / _ANALYSIS[-1] / "__init__.py")
    try:
        _Loader("", source).get_data(cache_from_source(source))
    except OSError:
        threading.Thread(target=run_helper, name="torchwise-compiling", daemon=True).start()


def compile_all() -> None:
    for folder in _ANALYSIS:
        for path in (_PACKAGE / folder).rglob("*.py"):
            _Loader(path.stem, str(path)).get_code(path.stem)
    if cache := _cache():
        cache.prune()


def _cache() -> CacheFolder | None:
    folder = default_folder()
    return CacheFolder(folder.with_name("bytecode")) if folder else None


def _key(path: str) -> str:
    return hashlib.blake2b(os.fsencode(path), digest_size=20).hexdigest()
