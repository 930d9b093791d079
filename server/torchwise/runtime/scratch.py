"""Keeps checkpoints safe: what a run saves goes to a scratch copy, which the rest of that run sees in its place.

Only the file system holds the state, so workers see the same copies.
"""

from __future__ import annotations

import builtins
import contextlib
import glob
import hashlib
import io
import os
import pathlib
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .patches import Function, Patches

_SUFFIXES = (".pt", ".pth", ".ckpt", ".pth.tar", ".pt.tar")
_LEGACY_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_open, _stat, _listdir, _scandir, _remove = open, os.stat, os.listdir, os.scandir, os.remove


class Scratch:
    def __init__(self, folder: str, note: Callable[[str], None]) -> None:
        self._folder = os.path.realpath(folder)
        self._note = note

    def install(self, patches: Patches) -> None:
        for owner in (torch, torch.serialization, torch.jit):
            patches.wrap(owner, "save", self._save)
            patches.wrap(owner, "load", self._read)
        patches.wrap(torch.jit._script.RecursiveScriptModule, "save", self._save)
        patches.wrap(torch.jit.ScriptModule, "save", self._save)
        for module in (builtins, io):
            patches.wrap(module, "open", self._open)
        for name in ("stat", "access", "chmod", "utime", "listxattr", "getxattr", "setxattr"):
            patches.wrap(os, name, self._read)
        patches.wrap(os, "rename", self._move)
        patches.wrap(os, "replace", self._move)
        patches.wrap(os, "remove", self._delete)
        patches.wrap(os, "unlink", self._delete)
        patches.wrap(os, "listdir", self._list)
        patches.wrap(os, "scandir", self._scan)
        patches.wrap(shutil, "copyfile", self._copy)
        accessor = getattr(pathlib, "_NormalAccessor", None)  # Python 3.10 binds these when pathlib is imported
        for name in ("stat", "open", "rename", "replace", "unlink", "listdir", "scandir") if accessor else ():
            patches.set(accessor, name, staticmethod(getattr(io if name == "open" else os, name)))
        globber = getattr(glob, "_StringGlobber", None)  # and Python 3.13 this one
        if globber is not None and getattr(globber, "scandir", None) is _scandir:
            patches.set(globber, "scandir", staticmethod(os.scandir))

    def _mirror(self, folder: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(os.fsencode(os.path.normcase(folder))).hexdigest()[:24])

    def _copy_of(self, path: Any) -> str | None:
        """Where the scratch copy of `path` belongs; None for an open file, or a path that is one already."""
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        folder, name = os.path.split(os.path.realpath(os.fsdecode(path)))
        return None if folder.startswith(self._folder) else os.path.join(self._mirror(folder), name)

    def _existing(self, path: Any) -> str | None:
        copy = self._copy_of(path) if _exists(self._folder) else None
        return copy if copy and _exists(copy) else None

    def _for_writing(self, path: Any) -> Any:
        copy = self._copy_of(path)
        if copy is None:
            return path
        real = os.path.realpath(os.fsdecode(path))
        if not os.path.isdir(os.path.dirname(real)) or (_exists(real) and not os.path.isfile(real)):
            return path  # fails as it would have, or is no file to lose
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        self._note(f"{os.fsdecode(path)} was saved to a scratch copy, which ends with this run.")
        return copy

    def _save(self, real: Function, *args: Any, **kwargs: Any) -> Any:
        if "f" in kwargs:
            kwargs["f"] = self._for_writing(kwargs["f"])
        elif len(args) > 1:
            args = (args[0], self._for_writing(args[1]), *args[2:])
        return real(*args, **kwargs)

    def _read(self, real: Function, *args: Any, **kwargs: Any) -> Any:
        if "f" in kwargs:
            kwargs["f"] = self._existing(kwargs["f"]) or kwargs["f"]
        elif args and kwargs.get("dir_fd") is None:
            args = (self._existing(args[0]) or args[0], *args[1:])
        return real(*args, **kwargs)

    def _open(self, real: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        """`open(path, "wb")` would empty a checkpoint before `torch.save` is even called."""
        copy = self._existing(file)
        if copy is None and "b" in mode and ("w" in mode or "x" in mode) and _is_checkpoint(file):
            copy = self._for_writing(file)
        return real(copy or file, mode, *args, **kwargs)

    def _move(self, real: Function, src: Any, dst: Any, **kwargs: Any) -> Any:
        copy = None if any(kwargs.values()) else self._existing(src)
        if copy is not None:
            return real(copy, self._for_writing(dst))
        if any(kwargs.values()) or not os.path.isfile(src):
            return real(src, dst, **kwargs)
        # An older checkpoint is rotated, or a new one was saved through a temporary file. A download is neither.
        rotates = _has_checkpoint_name(src)
        if not rotates and not (os.path.isfile(dst) and self._is_guarded(dst)):
            return real(src, dst)
        shutil.copyfile(src, self._for_writing(dst))
        return None if rotates else _remove(src)

    def _is_guarded(self, path: Any) -> bool:
        return self._existing(path) is not None or _is_checkpoint(path)

    def _copy(self, real: Function, src: Any, dst: Any, **kwargs: Any) -> Any:
        copy = self._existing(src)
        real(copy or src, self._for_writing(dst) if copy else dst, **kwargs)
        return dst

    def _delete(self, real: Function, path: Any, **kwargs: Any) -> Any:
        if any(kwargs.values()):
            return real(path, **kwargs)
        copy = self._existing(path)
        if copy is None and _has_checkpoint_name(path) and os.path.isfile(path):
            # The newer checkpoint that was to take its place is only a scratch copy.
            return self._note(f"{os.fsdecode(path)} was not deleted: a trial run keeps checkpoints.")
        return real(copy or path)

    def _added(self, folder: Any) -> tuple[str, set[str]]:
        """The mirror of `folder`, and the names that only the mirror has."""
        if not _exists(self._folder) or not isinstance(folder, str | os.PathLike):
            return "", set()
        mirror = self._mirror(os.path.realpath(folder))
        return mirror, set(_listdir(mirror)) - set(_listdir(folder)) if _exists(mirror) else set()

    def _list(self, real: Function, path: Any = ".") -> Any:
        return real(path) + sorted(self._added(path)[1])

    def _scan(self, real: Function, path: Any = ".") -> Any:
        mirror, names = self._added(path)
        if not names:
            return real(path)
        return _Entries(iter([*real(path), *(entry for entry in real(mirror) if entry.name in names)]))


class _Entries(contextlib.AbstractContextManager["_Entries"], Iterator[Any]):
    """What `os.scandir` returns, over entries from two folders."""

    def __init__(self, entries: Iterator[Any]) -> None:
        self._entries = entries

    def __next__(self) -> Any:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _exists(path: str) -> bool:
    try:
        _stat(path)
    except (OSError, ValueError):
        return False
    return True


def _has_checkpoint_name(path: Any) -> bool:
    return isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path).lower().endswith(_SUFFIXES)


def _is_checkpoint(path: Any) -> bool:
    """By its name, or by holding what `torch.save` writes."""
    if _has_checkpoint_name(path):
        return True
    if isinstance(path, int) or not os.path.isfile(path):
        return False
    try:
        with _open(path, "rb") as file:
            start = file.read(512)
    except OSError:
        return False
    return (start.startswith(b"PK") and b"/data.pkl" in start) or _LEGACY_MAGIC in start[:32]
