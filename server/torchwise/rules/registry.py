"""Every rule, in code order."""

from __future__ import annotations

from torchwise.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
