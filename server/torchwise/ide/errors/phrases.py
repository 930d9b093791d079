"""Finds a phrase with holes in a message, in linear time.

In `shapes cannot be multiplied ({left} and {right})`, each name takes the text that stands in its place, and `...`
skips some. Case and white space do not count, so a line may be wrapped anywhere.
"""

from __future__ import annotations

import re
import string
from functools import cache

_HOLE = re.compile(r"\{(\w+)\}|(?<= )\.\.\.(?= )")
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_WORD = re.compile(r"[\w:.+-]{1,200}")
_MAX_VALUE = 200
_MAX_SKIP = 3000
_MAX_STARTS = 8


class Message:
    def __init__(self, text: str) -> None:
        self._text = text
        self._offsets = [offset for offset, char in enumerate(text) if not char.isspace()]
        self._squeezed = squeeze(text).translate(_LOWER)

    def find(self, phrase: str) -> dict[str, str] | None:
        """What stands in each named hole. A hole at the end takes one word, and none may come first."""
        literals, names = _parse(phrase)
        start = -1
        for _ in range(_MAX_STARTS):
            start = self._squeezed.find(literals[0], start + 1)
            if start < 0:
                break
            if (values := self._fill(start + len(literals[0]), literals[1:], names)) is not None:
                return values
        return None

    def _fill(self, at: int, literals: tuple[str, ...], names: tuple[str | None, ...]) -> dict[str, str] | None:
        values = {}
        for name, literal in zip(names, literals, strict=True):
            if name is None:
                end = self._squeezed.find(literal, at, at + _MAX_SKIP)
            elif literal:
                end = self._squeezed.find(literal, at + 1, at + _MAX_VALUE + len(literal))
                if end >= 0:
                    values[name] = _tidy(self._text[self._offsets[at] : self._offsets[end - 1] + 1])
            else:
                word = _WORD.match(self._text, self._offsets[at]) if at < len(self._offsets) else None
                if word is None:
                    return None
                end, values[name] = at, word[0].rstrip(".:")
            if end < 0:
                return None
            at = end + len(literal)
        return values


def squeeze(text: str) -> str:
    return "".join(text.split())


def holes(phrase: str) -> set[str]:
    return {name for name in _parse(phrase)[1] if name}


@cache
def _parse(phrase: str) -> tuple[tuple[str, ...], tuple[str | None, ...]]:
    parts = _HOLE.split(phrase)
    return tuple(squeeze(part).translate(_LOWER) for part in parts[::2]), tuple(parts[1::2])


def _tidy(value: str) -> str:
    """A value goes between backticks, so it may hold none."""
    return " ".join(value.replace("\n", "").replace("`", "'").split())
