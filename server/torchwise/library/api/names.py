"""The public names of torch and the keywords that they take, as listed by `scripts/probe_names.py`."""

from __future__ import annotations

import difflib
from collections.abc import Container, Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from torchwise.library import measurements

DATA = Path(__file__).with_name("names.jsonl")
"""Each line is `[name, kind, value]`. It describes the same release as the table of ops."""

MIN_TYPO_LENGTH = 4
"""Shorter names are too close to each other to guess between."""


@cache
def attributes(namespace: str) -> frozenset[str]:
    """Empty for a module or class that is not listed."""
    return frozenset(_value(namespace, "attributes") or ())


def has(namespace: str, name: str) -> bool:
    return name in attributes(namespace)


@cache
def offered(namespace: str) -> frozenset[str]:
    """The attributes that are meant to be used from there, without what a module only imports for itself."""
    return attributes(namespace).difference(_value(namespace, "borrowed") or ())


@cache
def keywords(api: str) -> tuple[str, ...] | None:
    """Those of all its overloads. `None` if it is not listed, or takes any."""
    found = _value(api, "keywords")
    return None if found is None else tuple(found)


class Arity(NamedTuple):
    required: list[str]
    most: int | None
    """How many arguments it takes by position, if there is a limit."""

    def missing(self, count: int, keywords: Container[str | None]) -> list[str]:
        """What a call lacks that passes this many by position."""
        return [name for name in self.required[count:] if name not in keywords]


@cache
def arity(api: str) -> Arity | None:
    """Listed for the functions and classes that are written in Python, but not for methods."""
    found = _value(api, "arity")
    return None if found is None else Arity(*found)


def closest(word: str, known: Iterable[str]) -> str | None:
    """The name that a word is most likely a slip for: other capitals or underscores, or a typo."""
    return _closest(word, frozenset(known))


@lru_cache(maxsize=256)
def _closest(word: str, known: frozenset[str]) -> str | None:
    options = sorted(known)
    same = [option for option in options if _squashed(option) == _squashed(word)]
    if same:
        return max(same, key=lambda option: difflib.SequenceMatcher(None, word, option).ratio())
    if len(word) < MIN_TYPO_LENGTH:
        return None
    by_form = {_squashed(option): option for option in reversed(options)}
    swapped = (_swapped(_squashed(word), position) for position in range(len(word)))
    close = [form for form in swapped if form in by_form]
    close = close or difflib.get_close_matches(_squashed(word), list(by_form), n=1, cutoff=0.84)
    return by_form[close[0]] if close else None


def _squashed(name: str) -> str:
    return name.lower().replace("_", "")


def _swapped(word: str, position: int) -> str:
    return word[:position] + word[position : position + 2][::-1] + word[position + 2 :]


def _value(name: str, kind: str) -> list[Any] | None:
    return next(iter(measurements.values(DATA, name, kind)), None)
