"""Where the lines of one version of a text stand in another, taking all that differs as one edit."""

from __future__ import annotations

from typing import NamedTuple


class Shift(NamedTuple):
    above: int
    """How many lines both start with."""
    last_changed: int
    """In the old text, from 1. It equals `above` if lines were only inserted."""
    added: int

    @staticmethod
    def between(old: list[str], new: list[str]) -> Shift:
        above = _count_same(old, new)
        return Shift(above, len(old) - _count_same(old[above:][::-1], new[above:][::-1]), len(new) - len(old))

    def offset(self, first: int, last: int) -> int | None:
        """How far these lines of the old text have moved. None if the edit touches them."""
        if last <= self.above:
            return 0
        return self.added if first > self.last_changed else None

    def reversed(self) -> Shift:
        return Shift(self.above, self.last_changed + self.added, -self.added)


def _count_same(old: list[str], new: list[str]) -> int:
    return next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
