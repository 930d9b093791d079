"""Every rule, in code order. A module under `rules/<family>/` joins by defining `RULE`."""

from __future__ import annotations

import importlib
import pkgutil

from torchwise import rules
from torchwise.rules.rule import Rule


def _discover() -> tuple[Rule, ...]:
    names = [module.name for module in pkgutil.walk_packages(rules.__path__, f"{rules.__name__}.")]
    modules = [importlib.import_module(name) for name in names if name.count(".") == 3]
    return tuple(sorted((module.RULE for module in modules if hasattr(module, "RULE")), key=lambda rule: rule.code))


RULES = _discover()
