"""Ranges of source text."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Span(NamedTuple):
    """Lines count from 1. Columns count code points from 0, and the end is exclusive."""

    path: Path
    line: int
    column: int
    end_line: int
    end_column: int
