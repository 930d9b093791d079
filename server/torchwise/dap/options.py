"""What to run and how: the arguments of `launch`, which `torchwise confirm` shares."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEFAULT_TIMEOUT = 300.0
DEVICES = ("auto", "cuda", "simulated")
EARLIER_CELLS = ("needed", "all", "none")


class LaunchError(Exception):
    """The run cannot start. The message tells the user why."""


@dataclass(frozen=True)
class NotebookCell:
    number: int
    """From 1, counting cells of every kind."""
    text: str
    uri: str | None = None


@dataclass(frozen=True)
class Options:
    program: Path
    line: int | None = None
    cell: int | None = None
    cell_at: int | None = None
    sources: Mapping[Path, str | list[NotebookCell]] = field(default_factory=dict)
    """Unsaved text, or a notebook's code cells."""
    earlier_cells: str = "needed"
    device: str = "auto"
    gpus: int = 1
    python: str | None = None
    args: tuple[str, ...] = ()
    cwd: Path | None = None
    env: Mapping[str, str | None] = field(default_factory=dict)
    timeout: float = DEFAULT_TIMEOUT
    """Seconds; 0 is no limit."""


def parse_options(launch: Mapping[str, Any]) -> Options:
    def get(key: str, kind: Any, wanted: str, default: Any = None, least: float | None = None) -> Any:
        value = launch.get(key)
        if value is None or value == "":
            return default
        fits = isinstance(value, kind) and not isinstance(value, bool)
        if not fits or (least is not None and not least <= value < math.inf):
            raise LaunchError(f"`{key}` must be {wanted}, not {value!r}.")
        return value

    def choice(key: str, choices: tuple[str, ...]) -> str:
        value: str = launch.get(key) or choices[0]
        if value not in choices:
            raise LaunchError(f"`{key}` must be one of {', '.join(choices)}, not {value!r}.")
        return value

    program = get("program", str, "a path")
    if program is None:
        raise LaunchError("`program` is missing: it names the file to run.")
    cwd = get("cwd", str, "a path")
    args, env = get("args", list, "a list of strings", []), get("env", dict, "an object", {})
    if not all(isinstance(arg, str | int | float) for arg in args):
        raise LaunchError(f"`args` must be a list of strings, not {args!r}.")
    return Options(
        program=_absolute(os.path.join(cwd or "", program)),
        line=get("line", int, "a line number from 1", least=1),
        cell=get("cell", int, "a cell number from 1", least=1),
        cell_at=get("cellAt", int, "a line number from 1", least=1),
        sources=dict(map(_source, get("sources", list, "a list", []))),
        earlier_cells=choice("earlierCells", EARLIER_CELLS),
        device=choice("device", DEVICES),
        gpus=get("gpus", int, "a whole number from 0", 1, least=0),
        python=get("python", str, "a path"),
        args=tuple(map(str, args)),
        cwd=None if cwd is None else _absolute(cwd),
        env={name: None if value is None else str(value) for name, value in env.items()},
        timeout=get("timeout", int | float, "a number of seconds", DEFAULT_TIMEOUT, least=0),
    )


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(path))


def _source(entry: Any) -> tuple[Path, str | list[NotebookCell]]:
    match entry:
        case {"path": str(path), "cells": list(cells)} if all(_is_cell(cell) for cell in cells):
            return _absolute(path), [
                NotebookCell(number, cell["text"], cell.get("uri"))
                for number, cell in enumerate(cells, 1)
                if cell.get("kind", "code") == "code"
            ]
        case {"path": str(path), "text": str(text)}:
            return _absolute(path), text
    raise LaunchError("Each of `sources` must be {path, text} or {path, cells: [{uri, text, kind}]}.")


def _is_cell(cell: Any) -> bool:
    return isinstance(cell, dict) and isinstance(cell.get("text"), str) and isinstance(cell.get("uri"), str | None)
