"""IPython's magics, shell escapes and help requests, as found in notebooks and `# %%` scripts."""

from __future__ import annotations

import re

CELL_MARKER = re.compile(r"\s*#\s*%%")
TIMED = re.compile(r"%time[ \t]+(?=\S)")
"""`%time` runs the rest of its line in the user's namespace."""

_ESCAPE = re.compile(r"%{1,2}[A-Za-z_]|!(?!=)|\?")
_PYTHON_CELL = re.compile(r"%%(?:time|timeit|capture|prun|debug|memit)\b")
_CAPTURED = re.compile(r"([\w.]+(?:\s*,\s*[\w.]+)*)\s*=\s*(?:!|%[A-Za-z_])")
_HELP = re.compile(r"[\w.*\[\]]+\?{1,2}\s*$")
_AUTOMAGIC = re.compile(r"(?:pip|conda|cd|ls|cat|cp|mv|rm|mkdir|env|run|load_ext|autoreload|matplotlib)\s+[^\s=(]")
_RESTORE = re.compile(r"%store\s+-r\s+([\w\s]+)")


def is_escape(code: str) -> bool:
    """Whether a statement that starts like this is IPython's, whatever follows."""
    return _ESCAPE.match(code) is not None


def is_foreign_cell(code: str) -> bool:
    """Whether this line makes the rest of its cell something other than the notebook's own Python."""
    return code.startswith("%%") and not _PYTHON_CELL.match(code)


def stand_in(code: str, *, notebook: bool) -> str | None:
    """For a line that is not Python but is IPython: Python that assigns the same names. Else None."""
    if captured := _CAPTURED.match(code):
        return f"{captured[1]} = _"
    if restored := _RESTORE.match(code):
        return f"{', '.join(restored[1].split())} = _"
    if is_escape(code) or _HELP.match(code) or (notebook and _AUTOMAGIC.match(code)):
        return "pass"
    return None
