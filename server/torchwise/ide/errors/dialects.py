"""Rewrites the tracebacks of pytest, IPython and rich in the interpreter's own layout."""

from __future__ import annotations

import re

from torchwise.ide.errors.cleaning import HEADER

NEIGHBOUR = "\x01"
"""Starts a line of source that was shown near the failing one. Cleaning has removed it from the text itself."""

_PYTEST_PLACE = re.compile(r"(\S.{0,500}?\.py):(\d{1,9}):(?: in (\S{1,200})| [\w.]{1,100})?$")
_PYTEST_TITLE = re.compile(r"_{3,200} \S.{0,300} _{3,200}$")
_PYTEST_DEF = re.compile(r" {4,40}(?:async )?def (\w{1,200})")
_CELL = re.compile(r"((?:Cell|Input) In ?\[[\d ]{0,9}\])(?:, line (\d{1,9}))?(?:, in (.{1,200}))?")
_IPYTHON_FILE = re.compile(r"File ([^\"].{0,500}?):(\d{1,9})(?:, in (.{1,200})|$)")
_OLD_IPYTHON_FILE = re.compile(r"(<ipython-input-[\w-]{1,60}>|\S.{0,500}?\.pyx?) in ([\w.<].{0,199})")
_NUMBERED = re.compile(r"(-{0,8}> ?| {0,12})(\d{1,9})(?: (.*))?$")
_RICH_PLACE = re.compile(r"│ (\S.{0,500}?):(\d{1,9}) in (\S{1,200})")
_RICH_LINE = re.compile(r"│ ❱ {1,9}\d{1,9} (.*)│$")


def standard(lines: list[str]) -> list[str]:
    if any(line.startswith("E   ") for line in lines):
        lines = _from_pytest(lines)
    if any(line.startswith("│ ❱") for line in lines):
        lines = _from_rich(lines)
    return _from_ipython(lines)


def _frame(path: str, line: str, function: str | None) -> str:
    return f'  File "{path}", line {line}' + (f", in {function}" if function else "")


def _from_pytest(lines: list[str]) -> list[str]:
    """In the long style a frame's place follows its source, and the last one follows the error too."""
    written: list[str] = []
    error: list[str] = []
    marked = function = None
    short = False

    def flush() -> None:
        written.extend([*error, "", ""] if error else [])
        error.clear()

    for line in lines:
        place = _PYTEST_PLACE.match(line)
        if line == "E" or line.startswith("E   "):
            error.append(line[1:].strip())
        elif place and place[3]:
            flush()
            written.append(_frame(place[1], place[2], place[3]))
        elif place:
            written += [_frame(place[1], place[2], function), *([f"    {marked}"] if marked else [])]
            marked = function = None
            flush()
        elif short and line.startswith("    "):
            written.append(line)
        elif line.startswith(">   "):
            marked = line[1:].strip()
        elif definition := _PYTEST_DEF.match(line):
            function = function or definition[1]
        elif _PYTEST_TITLE.match(line):
            flush()
            written.append(f"{HEADER}:")
        elif line.startswith(("During handling of", "The above exception")):
            flush()
            written.append(line)
        short = bool(place and place[3])
    flush()
    return written


def _from_rich(lines: list[str]) -> list[str]:
    written = []
    for line in lines:
        if place := _RICH_PLACE.match(line):
            written.append(_frame(*place.groups()))
        elif marked := _RICH_LINE.match(line):
            written.append("    " + marked[1].replace("│", " ").strip())
        elif not line.startswith(("│", "╰")):
            written.append(f"{HEADER}:" if line.startswith("╭") else line)
    return written


def _from_ipython(lines: list[str]) -> list[str]:
    written: list[str] = []
    index = 0
    while index < len(lines):
        line = lines[index]
        index += 1
        place = _ipython_place(line.strip())
        if place is None:
            written.append(line)
            continue
        path, number, function = place
        marked, near, end = None, [], index
        while end < len(lines):
            if shown := _NUMBERED.match(lines[end]):
                if ">" in shown[1]:
                    number, marked = shown[2], shown[3] or ""
                else:
                    near.append(NEIGHBOUR + (shown[3] or ""))
            elif not lines[end].strip().startswith("(...)") and (lines[end] or marked is not None):
                break
            end += 1
        if number is None:
            written.append(line)
            continue
        index = end
        function = function and ("<module>" if function.startswith("<cell line") else function.partition("(")[0])
        written += [_frame(path, number, function), *([f"    {marked.strip()}"] if marked else []), *near]
    return written


def _ipython_place(line: str) -> tuple[str, str | None, str | None] | None:
    if found := _CELL.match(line) or _IPYTHON_FILE.match(line):
        return found[1], found[2], found[3]
    if " in " in line and (found := _OLD_IPYTHON_FILE.match(line)):
        return found[1], None, found[2]
    return None
