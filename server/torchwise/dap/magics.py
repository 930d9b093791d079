"""Rewrites IPython's syntax as Python that can run, keeping every line number."""

from __future__ import annotations

import re

from torchwise.source import magics
from torchwise.source.statements import parse_python

_RUNS_ITS_LINE = re.compile(r"([\w., ]+=\s*)?%(?:time|timeit|prun)\s+(?:-[nrp]\s*\d+\s+|-[a-z]\s+)*(\S.*)")
_WITHOUT_EFFECT = re.compile(r"%(matplotlib|load_ext|reload_ext|autoreload|config|pdb)\b|%%|\?|.*\?$")


def translate(lines: list[str]) -> tuple[list[str], list[str]]:
    """The lines of one cell, without their endings, as Python; and the commands that were left out."""
    first = next((line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    if magics.is_foreign_cell(first):
        return [""] * len(lines), [first]
    lines, skipped = list(lines), list[str]()
    # Only a line that the parser rejects is touched, so strings and `%` operators are safe.
    while (index := _first_error(lines)) is not None and index < len(lines):
        code = lines[index].strip()
        python = _python_for(code, skipped)
        if python is None or python == code:
            break
        continued = lines[index].endswith("\\")
        lines[index] = lines[index][: len(lines[index]) - len(lines[index].lstrip())] + python
        while continued and not python.endswith("\\") and (index := index + 1) < len(lines):
            continued, lines[index] = lines[index].endswith("\\"), ""
    return lines, skipped


def _first_error(lines: list[str]) -> int | None:
    try:
        parse_python("\n".join(lines) + "\n")
    except SyntaxError as error:
        # An unclosed quote in a later shell escape is reported first, which does no harm.
        return error.lineno - 1 if error.lineno else None
    return None


def _python_for(code: str, skipped: list[str]) -> str | None:
    if timed := _RUNS_ITS_LINE.fullmatch(code):
        return (timed[1] or "") + timed[2]
    if setting := re.fullmatch(r"%(?:set_)?env\s+(\w+)[=\s]\s*(.*)", code):
        return f"__import__('os').environ[{setting[1]!r}] = {setting[2]!r}"
    if folder := re.fullmatch(r"%cd\s+([^$-].*)", code):
        return f"__import__('os').chdir(__import__('os').path.expanduser({_unquoted(folder[1])!r}))"
    if script := re.fullmatch(r"%run\s+(\S+\.py)", code):
        path = _unquoted(script[1])
        return f"exec(compile(open({path!r}, 'rb').read(), __import__('os').path.abspath({path!r}), 'exec'))"
    python = magics.stand_in(code, notebook=True)
    if python is not None and not _WITHOUT_EFFECT.match(code):
        skipped.append(code)
    return python and re.sub(r"= _$", "= []", python if "%store" not in code else "pass")


def _unquoted(text: str) -> str:
    return text.strip("\"'")
