"""Writes fixed files so that nothing else about them changes, and no one else's edit is lost."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torchwise.cli.records import display_path
from torchwise.rules.finding import Fix
from torchwise.source.document import Document
from torchwise.source.reading import UnreadableError, read_source


class WriteError(Exception):
    """The message names the file and the reason."""


def linked_files(fixes: Sequence[Fix]) -> list[tuple[list[Path], int]]:
    """The files that must be written together because a fix spans them, each group with its number of fixes."""
    groups: list[tuple[set[Path], int]] = []
    for fix in fixes:
        paths = {edit.span.path for edit in fix.edits}
        joined = [group for group in groups if group[0] & paths]
        groups = [group for group in groups if not group[0] & paths]
        groups.append((paths.union(*(group[0] for group in joined)), 1 + sum(group[1] for group in joined)))
    return sorted((sorted(paths), number) for paths, number in groups)


def write_together(paths: Sequence[Path], before: Mapping[Path, Document], after: Mapping[Path, Document]) -> None:
    """Every file is staged beside its target before any is replaced, so a refusal leaves them all as they were."""
    with contextlib.ExitStack() as stack:
        staged = []
        try:
            for path in paths:
                source = read_source(path)
                if source.document != before[path]:
                    raise ValueError("it changed after it was read")
                target = Path(os.path.realpath(path))
                copy = stack.enter_context(_staged(target, source.encode(after[path])))
                staged.append((path, target, copy, source.data))
            for path, _, _, data in staged:
                if path.read_bytes() != data:
                    raise ValueError("it changed after it was read")
            for path, target, copy, _ in staged:  # noqa: B007 (the handler names `path`)
                os.replace(copy, target)
        except (OSError, ValueError, UnreadableError) as error:
            reason = getattr(error, "strerror", None) or error
            raise WriteError(f"{display_path(path)} was not fixed: {reason}") from error


@contextlib.contextmanager
def _staged(target: Path, data: bytes) -> Iterator[str]:
    status = target.stat()
    if not os.access(target, os.W_OK):
        raise ValueError("it is read-only")
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=".torchwise-", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if hasattr(os, "chown"):
            with contextlib.suppress(PermissionError):
                os.chown(name, status.st_uid, status.st_gid)
        shutil.copymode(target, name)
        yield name
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name)
