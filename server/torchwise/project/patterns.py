"""Regular expressions that first look for a word which every match holds, as that is far quicker."""

from __future__ import annotations

import importlib
import re
import sys
from functools import lru_cache
from typing import Any

_MIN_LENGTH = 3
_LITERAL, _GROUP, _BRANCH = "LITERAL", "SUBPATTERN", "BRANCH"


class Pattern:
    def __init__(self, source: str) -> None:
        self._compiled = re.compile(source)
        self.words = () if self._compiled.flags & re.IGNORECASE else _words_of(source)
        """Every match holds one of these, unless there are none."""

    def occurs_in(self, text: str) -> bool:
        for word in self.words:
            if word in text:
                break
        else:
            if self.words:
                return False
        return self._compiled.search(text) is not None


@lru_cache(maxsize=2048)
def pattern(source: str) -> Pattern:
    return Pattern(source)


def _words_of(source: str) -> tuple[str, ...]:
    """The parser is private to `re`. Should it change, searches are only slower."""
    try:
        parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
        return _required(parser.parse(source))
    except (ImportError, AttributeError, TypeError, ValueError):
        return ()


def _required(sequence: Any) -> tuple[str, ...]:
    choices: list[tuple[str, ...]] = []
    run = ""
    for code, argument in sequence:
        kind = str(code)
        if kind == _LITERAL:
            run += chr(argument)
            continue
        choices.append((run,))
        if kind == _GROUP and not argument[1] & re.IGNORECASE:
            choices.append(_required(argument[3]))
        elif kind == _BRANCH and all(sides := [_required(side) for side in argument[1]]):
            choices.append(tuple(word for side in sides for word in side))
        run = ""
    usable = [words for words in (*choices, (run,)) if words and min(map(len, words)) >= _MIN_LENGTH]
    return max(usable, key=_rarity, default=())


def _rarity(words: tuple[str, ...]) -> int:
    return min(len(word.replace("self.", ".").replace("torch.", ".").replace("import", "i")) for word in words)
