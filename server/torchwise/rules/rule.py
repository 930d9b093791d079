"""What a rule is."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    page: str
    """Markdown: what it finds, why that hurts, a bad and a good example, and when the fix is safe."""
