"""Shows sentences, whose only markup is backticks, in a terminal or as Markdown. The user's text stays text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#!$@]|:(?=/)|\.(?=[A-Za-z]{2})|^[-+=]|(?<=\d)[.)](?= |$)")
_CODE = re.compile(r"`([^`]+)`")
_WIDTH = 100


def inert(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return _CONTROL.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def wrapped(text: str, first: str = "  ") -> str:
    """A paragraph for a terminal. Code is not broken, so that it can be copied."""
    glued = _CODE.sub(lambda match: match[0].replace(" ", "\0"), inert(text))
    rest = " " * len(first)
    filled = textwrap.fill(
        glued, _WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
    return filled.replace("\0", " ")


def prose(text: str) -> str:
    parts = _CODE.split(inert(text).strip().replace("``", "` `"))  # Touching spans would merge.
    return "".join(code(part) if index % 2 else escaped(part) for index, part in enumerate(parts))


def escaped(text: str) -> str:
    """Plain text, which no Markdown reader takes for markup or a link."""
    return _MARKUP.sub(r"\\\g<0>", inert(text))


def code(text: str) -> str:
    text = inert(text)
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fenced(lines: list[str], language: str) -> str:
    body = "\n".join(map(inert, lines))
    fence = "`" * max(_longest_ticks(body) + 1, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def listed(parts: Sequence[str], word: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {word} {parts[-1]}" if len(parts) > 1 else "".join(parts)


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
