"""Tells the user's code from libraries, and names places in it."""

from __future__ import annotations

import os
import sys
import traceback
from types import FrameType, TracebackType
from typing import Any

Place = tuple[str, int]
"""The file name that code was compiled under, and a line."""

RUNTIME = os.path.dirname(os.path.abspath(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PACKAGE_FOLDERS = {"site-packages", "dist-packages", "debugpy"}

files: dict[str, dict[str, Any]] = {}
"""The `path`, `cell` and `uri` that each file of the plan stands for."""


class _UserFiles(dict[str, bool]):
    def __missing__(self, file: str) -> bool:
        foreign = (
            file.startswith((RUNTIME, _STANDARD_LIBRARY, "<"))
            or not _PACKAGE_FOLDERS.isdisjoint(file.split(os.sep))
            or in_torch(file)
        )
        self[file] = answer = file in files or not foreign or file == "<string>" and not files
        return answer


is_user_file = _UserFiles()


def in_torch(file: str) -> bool:
    package = getattr(sys.modules.get("torch"), "__file__", None)
    return package is not None and file.startswith(os.path.dirname(package) + os.sep)


def user_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost frame of the user's code, from `frame` outwards."""
    while frame is not None and not is_user_file[frame.f_code.co_filename]:
        frame = frame.f_back
    return frame


def place_of(frame: FrameType | None) -> Place | None:
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def here() -> Place | None:
    return place_of(user_frame(sys._getframe(1)))


def user_entries(trace: TracebackType | None) -> list[tuple[FrameType, int]]:
    """The user's frames in a traceback with their lines, outermost first."""
    return [(frame, line) for frame, line in traceback.walk_tb(trace) if is_user_file[frame.f_code.co_filename]]


def locate(place: Place | None) -> dict[str, Any]:
    """A place as the verdict gives it."""
    if place is None:
        return {}
    return {"path": place[0], "cell": None, "uri": None, **files.get(place[0], {}), "line": place[1]}


def describe(place: Place | None) -> str:
    if place is None:
        return "a line of library code"
    where = locate(place)
    if where["cell"] is not None:
        return f"cell {where['cell']}, line {place[1]}"
    return f"{os.path.basename(where['path'])}:{place[1]}"
