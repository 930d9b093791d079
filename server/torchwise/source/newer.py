"""Tells a statement that is written for a newer Python from one that is broken."""

from __future__ import annotations

import re
import sys

from torchwise.source.document import Document
from torchwise.source.parsing import SyntaxProblem

_FORMS = {
    r"^except\s*\*\s*[\w(]": (3, 11),
    r"\w\[[^][]*(?<![\w)\]*])\*[\w.]+\s*[],]|\*\w+\s*:\s*\*\w": (3, 11),
    r"^(?:(?:async\s+)?def|class)\s+\w+\s*\[\s*[\w*]|^type\s+\w+\s*(?:\[.*\])?\s*=\s*\S": (3, 12),
    r"""(?i)\b(?:r?f|fr)(["'])(?:(?!\1)[^\n])*\{(?:(?!\1)[^{}])*(?:\1|\\)[^{}]*\}.*\1""": (3, 12),
    r"^except\s+[\w.]+(?:\s*,\s*(?:\w+\.)*[A-Z]\w*)+\s*:|(?<![\w\"'])t[\"']": (3, 14),
}
"""By what only that version and later ones accept."""
_MAX_LENGTH = 2_000


def python_needed(document: Document, problem: SyntaxProblem) -> str | None:
    """The version, if the statement has closed its brackets and uses a form that the running Python lacks."""
    span = problem.span
    text = "".join(document.lines[span.line - 1 : span.end_line])[span.column :]
    if (
        problem.is_limit
        or len(text) > _MAX_LENGTH
        or any(text.count(a) != text.count(b) for a, b in ("()", "[]", "{}"))
    ):
        return None
    needed = max((version for form, version in _FORMS.items() if re.search(form, text, re.DOTALL)), default=None)
    return f"Python {needed[0]}.{needed[1]}" if needed and needed > sys.version_info[:2] else None
