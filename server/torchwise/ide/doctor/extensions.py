"""Finds the compiled libraries that link against torch, and what each needs that is not there. None is loaded."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from torchwise.ide.doctor.elf import Library, read_library
from torchwise.ide.doctor.facts import Extension

_TORCH_LIBRARY = re.compile(r"lib(?:c10|torch|caffe2)(?:_(?:cpu|cuda\w*|hip|xpu|python|gpu))?\.so")
_TORCH_SYMBOL = re.compile(rb"_Z(?:T[VIS])?NK?(?:3c10|2at|5torch|6caffe2)|aoti_torch_|TH[A-Z]")
_PYTHON_TAG = re.compile(r"\.cpython-(\d+)")
_SKIPPED = frozenset({"__pycache__", "node_modules", "build", "site-packages", "dist-packages", "include"})
_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")
_MAX_PROJECT_FILES = 100_000
_MAX_INSTALLED_FILES = 1_000_000


def find_extensions(
    torch: Path,
    search_path: Sequence[Path],
    folder: Path | None,
    prefix: Path,
    python: str,
    cancelled: Callable[[], bool],
) -> tuple[Extension, ...] | None:
    """Looks in the installed packages and in `folder`. None if torch's own libraries cannot be read."""
    # Conda keeps torch's libraries in the environment's own `lib`.
    own = [
        *(torch / "lib").glob("lib*.so*"),
        *(prefix / "lib").glob("libtorch*.so"),
        *(prefix / "lib").glob("libc10*.so"),
    ]
    if not any(read_library(path) for path in own if path.name.startswith("libc10")):
        return None
    roots = [root for root in search_path if root.name in ("site-packages", "dist-packages") or root.suffix == ".egg"]
    files = {path: root for root in roots for path in _shared_objects(root, _MAX_INSTALLED_FILES, cancelled)}
    present = {path.name for path in (*files, *own)}
    if folder is not None:
        files = {**dict.fromkeys(_shared_objects(folder, _MAX_PROJECT_FILES, cancelled), folder), **files}
    tag = "".join(python.split(".")[:2])
    wanted = (path for path in files if torch not in path.parents and _loadable(path, tag))
    linked = [
        found for found in map(read_library, wanted) if found and any(map(_TORCH_LIBRARY.fullmatch, found.needed))
    ]
    linked = [library for library in linked if not _TORCH_LIBRARY.fullmatch(library.path.name)]
    unresolved = {symbol for library in linked for symbol in library.required() if _TORCH_SYMBOL.match(symbol)}
    for library in (*filter(None, map(read_library, own if unresolved else ())), *linked):
        unresolved.difference_update(library.defined())
    return tuple(
        Extension(
            library.path,
            library.path.relative_to(files[library.path]).parts[0].partition(".")[0],
            tuple(symbol.decode(errors="replace") for symbol in library.required() if symbol in unresolved),
            tuple(name for name in library.needed if _is_missing(name, library, present, prefix)),
        )
        for library in linked
    )


def _shared_objects(root: Path, limit: int, cancelled: Callable[[], bool]) -> Iterator[Path]:
    for current, folders, names in os.walk(root):
        limit -= len(names) + 1
        if limit < 0 or cancelled():
            return
        if current != str(root) and ("pyvenv.cfg" in names or "conda-meta" in folders):
            folders.clear()
        folders[:] = sorted(name for name in folders if name not in _SKIPPED and not name.startswith("."))
        yield from (Path(current, name) for name in sorted(names) if name.endswith(".so") or ".so." in name)


def _loadable(path: Path, tag: str) -> bool:
    built_for = _PYTHON_TAG.search(path.name)
    return built_for is None or built_for[1] == tag


def _is_missing(name: str, library: Library, present: set[str], prefix: Path) -> bool:
    if name in present or not (name.startswith("libcudart.") or _TORCH_LIBRARY.fullmatch(name)):
        return False
    folders = (*library.search_path, *os.environ.get("LD_LIBRARY_PATH", "").split(":"), str(prefix / "lib"), *_SYSTEM)
    if any(folder and os.path.exists(os.path.join(folder, name)) for folder in folders):
        return False
    try:
        return f"/{name}\0".encode() not in Path("/etc/ld.so.cache").read_bytes()
    except OSError:
        return True
