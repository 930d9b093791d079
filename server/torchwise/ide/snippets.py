"""The snippets as plain data, read from `snippets.toml`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torchwise.project.settings import parse_toml

DATA = Path(__file__).with_name("snippets.toml")

_PLACEHOLDER = re.compile(r"\$\{(\d+)(?::([^{}]*))?\}")


@dataclass(frozen=True)
class Snippet:
    prefix: str
    title: str
    description: str
    body: str
    """In the snippet syntax that LSP and VS Code share. It ends with a line break."""

    @property
    def text(self) -> str:
        """The body with each placeholder at its default, for editors that cannot expand one."""
        defaults = {number: default for number, default in _PLACEHOLDER.findall(self.body) if default}
        return _PLACEHOLDER.sub(lambda match: defaults[match[1]], self.body)


@cache
def snippets() -> tuple[Snippet, ...]:
    entries: Any = parse_toml(DATA.read_text(encoding="utf-8"))["snippet"]
    return tuple(Snippet(**entry) for entry in entries)
