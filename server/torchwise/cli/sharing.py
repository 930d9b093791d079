"""How many worker processes some files are worth, and in what order those take them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

_BYTES_PER_WORKER = 30_000
"""A worker imports the package and parses shared modules again, which less work than this does not repay."""
_NOTEBOOK_BYTES = 20_000
"""What a larger notebook holds is mostly output."""
_MAX_WORKERS = 8
_CHUNKS_PER_WORKER = 12


def useful_workers(files: Sequence[Path]) -> int:
    """No file counts for more than one worker, as it is not split."""
    size = sum(min(_size(path), _BYTES_PER_WORKER) for path in files)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_WORKERS, size // _BYTES_PER_WORKER)


def chunks(files: Sequence[Path], workers: int) -> list[list[Path]]:
    """Neighbours stay together, as they import the same modules. Large files go first, so that none runs on alone."""
    sizes = {path: _size(path) for path in files}
    share = sum(sizes.values()) / (workers * _CHUNKS_PER_WORKER)
    found: list[list[Path]] = []
    room = 0.0
    for path, size in sizes.items():
        if size >= room:
            found.append([])
            room = share
        found[-1].append(path)
        room -= size
    return sorted(found, key=lambda chunk: -max(map(sizes.__getitem__, chunk)))


def _size(path: Path) -> int:
    try:
        size = path.stat().st_size
    except OSError:
        return 0
    return min(size, _NOTEBOOK_BYTES) if path.suffix == ".ipynb" else size
