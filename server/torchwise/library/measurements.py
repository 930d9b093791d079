"""Reads the files that the probes of torch write, in which each line is `[name, kind, value]`."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any


@cache
def lines(path: Path) -> dict[tuple[str, str], list[str]]:
    """By name and kind, left unparsed: a program uses few of them."""
    index: dict[tuple[str, str], list[str]] = {}
    for line in path.read_text("utf-8").splitlines():
        _, name, _, kind, _ = line.split('"', 4)
        index.setdefault((name, kind), []).append(line)
    return index


def values(path: Path, name: str, kind: str) -> list[Any]:
    return [json.loads(line)[2] for line in lines(path).get((name, kind), ())]
