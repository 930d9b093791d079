"""The sightings of one run."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field

from torchwise.ide.facts.sightings import Sighting

Key = tuple[ast.AST, ast.AST | None]
"""A name, and the statement whose call reached it: `None` in the entry point's own code."""
MAX_SIGHTINGS = 32
"""Different values of one name by way of one call, past which it counts as unknown."""


@dataclass
class Log:
    found: dict[Key, dict[Hashable, Sighting]] = field(default_factory=dict)
    blank: set[Key] = field(default_factory=set)
    """Where a value was, at least once, nothing that we can describe."""
    repeated: set[Key] = field(default_factory=set)
    """Where a loop may bring more values than were seen."""

    def add(self, key: Key, sighting: Sighting) -> None:
        known = self.found.setdefault(key, {})
        known.setdefault(sighting.signature(), sighting)
        if len(known) > MAX_SIGHTINGS:
            self.blank.add(key)
