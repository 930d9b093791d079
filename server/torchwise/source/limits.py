"""How large and how deep a text may be. docs/limits.md states each of these."""

from __future__ import annotations

MEGABYTE = 1_000_000
MAX_CODE = 5 * MEGABYTE
"""Bytes of a script, and characters of an editor's buffer or of a notebook's code."""
MAX_NOTEBOOK = 200 * MEGABYTE
"""Bytes of a notebook with its outputs."""
MAX_SETTINGS = MEGABYTE
MAX_DEPTH = 500
"""Levels of the syntax tree. Each `elif`, and each link in a chain of operators, is one; each call in a chain, two."""
MAX_SYNTAX_ERRORS = 2_000

TOO_DEEP = f"it is nested or chained more than {MAX_DEPTH} levels deep"


def too_large(limit: int) -> str:
    return f"it is larger than the limit of {limit // MEGABYTE} MB"
