"""Undoes what terminals, loggers and launchers do to a traceback. Every pattern here is anchored or bounded."""

from __future__ import annotations

import re
from collections import Counter

HEADER = "Traceback (most recent call last)"
WINDOW = 400_000
"""Characters that are read of a longer text."""
_MAX_LINE = 6000

_ESCAPES = re.compile(
    r"(?:\x1b|\u241b|\\u001b|\\x1b|\\033|#033|\^\[)\[[0-9;?]{0,40}[A-Za-z]"
    r"|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\x1b\(B"
    r"|\[[0-9;]{1,20}m(?=\[[0-9;]{1,20}m)|\[(?:0|39|[01];3[0-7])m"  # The clipboard may drop the escape itself.
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f\ufeff\u200b]")
_UNREADABLE = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_JSON_ESCAPE = re.compile(r"""\\([ntr"'\\])""")
_PROCESS = re.compile(
    r"\[(?:rank|default)(\d{1,5})\]: ?|\[\d{1,3},(\d{1,5})\]<std(?:err|out)>:"
    r"|\([\w.]{0,40} ?pid=(\d{1,8})[^()]{0,40}\) "
)
_TASK = re.compile(r" {0,3}(\d{1,4}):(?: |$)")
"""How `srun --label` marks a line."""
_ANCHOR = re.compile(r'Traceback \(most recent call last\):|  File "[^"]{1,500}", line \d')
_STARTS = re.compile(r'\s{0,20}File "|Traceback \(|[\w.]{0,100}(?:Error|Exception): |\s{2}')
_RUN_TOGETHER = re.compile(
    r' (?=File "[^"]{1,500}", line \d|[A-Za-z][\w.]{0,80}(?:Error|Exception): |Original Traceback)'
)
_SOURCE_AFTER = re.compile(r'^(File "[^"]{1,500}", line \d{1,9}, in \S{1,200}) ', re.MULTILINE)


def decode(data: bytes) -> str:
    """Windows PowerShell redirects to UTF-16."""
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if wide else "utf-8", errors="replace")


def is_binary(text: str) -> bool:
    sample = text[:8192]
    return len(_UNREADABLE.findall(sample)) * 10 > len(sample) and HEADER not in text


def window(text: str) -> str:
    """Of a long log, the part around its last traceback, or else its end."""
    if len(text) <= WINDOW:
        return text
    last = text.rfind(HEADER)
    start = len(text) - WINDOW if last < 0 else min(max(last - WINDOW // 2, 0), len(text) - WINDOW)
    return text[start : start + WINDOW]


def streams(text: str) -> list[tuple[str | None, list[str]]]:
    """Plain lines for each process that wrote some, with its rank if it has one. Unlabelled lines come first."""
    text = _ESCAPES.sub("", text)
    if '\\n  File \\"' in text or '\\n  File "' in text:  # A JSON log, or the repr of a string.
        text = "\n".join(_unescape(line) if "\\n  File " in line else line for line in text.split("\n"))
    text = re.sub(r"\r{1,2}\n|\r", "\n", text).replace("\xa0", " ")
    text = _CONTROL.sub("", text)
    lines = _unwrap([line[:_MAX_LINE] for whole in text.split("\n") for line in _split_run_together(whole)])
    by_task = any(_TASK.match(line) and _ANCHOR.search(line) for line in lines)
    found: dict[tuple[str | None, str | None], list[str]] = {(None, None): []}
    for line in lines:
        rank = pid = None
        if by_task and (label := _TASK.match(line)):
            rank, line = label[1], line[label.end() :]
        while label := _PROCESS.search(line, 0, 200):
            rank, pid, line = label[1] or label[2] or rank, label[3] or pid, line[label.end() :]
        found.setdefault((rank, pid), []).append(line.rstrip())
    return [(rank, _without_prefixes(own)) for (rank, _), own in found.items()]


def _unescape(line: str) -> str:
    return _JSON_ESCAPE.sub(lambda match: {"n": "\n", "t": "\t", "r": ""}.get(match[1], match[1]), line)


def _split_run_together(line: str) -> list[str]:
    """A chat or a web form may have replaced every line break by a space."""
    if 'File "' not in line or (HEADER not in line and line.count('File "') < 2):
        return [line]
    return _SOURCE_AFTER.sub("\\1\n    ", _RUN_TOGETHER.sub("\n", line)).split("\n")


def _unwrap(lines: list[str]) -> list[str]:
    """Join what a terminal broke at its width, which shows as several longest lines of one length."""
    widths = Counter(map(len, lines))
    width = max(widths)
    if width < 40 or widths[width] < 2 or not any('File "' in line for line in lines):
        return lines
    joined: list[str] = []
    full = False
    for line in lines:
        label = _PROCESS.match(line)
        if full and not label and not _STARTS.match(line) and len(joined[-1]) < _MAX_LINE:
            joined[-1] += line
        else:
            joined.append(line)
        full = len(line) == width
    broken = any(len(line) == width and re.search(r'File "(?![^"]*", line \d+, in )', line) for line in lines)
    return joined if broken else lines


def _without_prefixes(lines: list[str]) -> list[str]:
    """Whatever stands before a traceback's own lines is a logger's, and is taken off each line that has its form."""
    prefixes = Counter(line[: found.start()] for line in lines if (found := _ANCHOR.search(line, 0, 800)))
    forms = Counter[str]()
    for prefix, number in prefixes.items():
        if len(prefix) <= 200 and prefix.strip() not in ("", "E", "Original") and "─" not in prefix:
            parts = re.split(r"([0-9]+)", prefix.rstrip())
            forms["".join(r"[0-9]{1,20}" if part.isdigit() else re.escape(part) for part in parts)] += number
    if not forms:
        return lines
    pattern = re.compile(f"(?:{'|'.join(sorted((form for form, _ in forms.most_common(4)), key=len, reverse=True))}) ?")
    return [line[found.end() :] if (found := pattern.match(line)) else line for line in lines]
