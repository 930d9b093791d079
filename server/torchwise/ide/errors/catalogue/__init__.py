"""The errors that can be explained. Each TOML file here holds one family, as tables named by the error's id.

Phrases are written as `phrases` describes. The first entry that matches wins, so a special case goes before the
general one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torchwise.ide.errors.phrases import Message
from torchwise.ide.errors.reader import Raised
from torchwise.project.settings import parse_toml

_FAMILIES = ("checkpoint", "autograd", "device", "data", "shape", "module", "environment", "api", "processes")


@dataclass(frozen=True)
class Entry:
    id: str
    title: str
    cause: str
    fix: tuple[str, ...]
    match: tuple[str, ...] = ()
    """Any one of these phrases identifies the error."""
    weak: tuple[str, ...] = ()
    """Phrases that other code raises too. They count only if the innermost frames show one of `near`."""
    near: tuple[str, ...] = ()
    """Parts of a frame, which is spelt `path in function: source`."""
    bare: tuple[str, ...] = ()
    """Phrases that other code raises too, but that are worth a guess when there is no traceback."""
    details: tuple[tuple[str, str], ...] = ()
    """A phrase, and the sentence that opens the cause with its holes filled in. The first that matches is used."""
    rules: tuple[str, ...] = ()
    """The rules whose findings predict this error."""
    doctor: bool = False
    """Whether `torchwise doctor` looks for its cause."""
    symptom: bool = False
    """It tends to follow another error, which is then the one to explain."""


@dataclass(frozen=True)
class Match:
    entry: Entry
    cause: str
    guessed: bool


@cache
def entries() -> tuple[Entry, ...]:
    found = []
    for family in _FAMILIES:
        tables: dict[str, Any] = parse_toml(Path(__file__).with_name(f"{family}.toml").read_text(encoding="utf-8"))
        found += [
            Entry(name, **{key: _frozen(value) for key, value in table.items()}) for name, table in tables.items()
        ]
    return tuple(found)


def recognise(raised: Raised) -> Match | None:
    message = Message(f"{raised.type}: {raised.message}" if raised.type else raised.message)
    frames = "\n".join(f"{frame.path} in {frame.function}: {frame.source}" for frame in raised.frames[-2:])
    frames = frames.replace("\\", "/") + "\n"
    for entry in entries():
        phrases = entry.match + (entry.weak if any(part in frames for part in entry.near) else ())
        if _holds(message, phrases):
            return Match(entry, _cause(entry, message), guessed=False)
    guess = None if raised.frames else next((entry for entry in entries() if _holds(message, entry.bare)), None)
    return Match(guess, _cause(guess, message), guessed=True) if guess else None


def _holds(message: Message, phrases: tuple[str, ...]) -> bool:
    return any(message.find(phrase) is not None for phrase in phrases)


def _cause(entry: Entry, message: Message) -> str:
    for phrase, sentence in entry.details:
        if (values := message.find(phrase)) is not None:
            return f"{sentence.format_map(values)} {entry.cause}"
    return entry.cause


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
