"""Which checks hear an event. Calls and attribute reads are so frequent that checks choose among them by topic."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

from torchwise.engine.events import AttributeRead, Called
from torchwise.rules.registry import RULES
from torchwise.rules.rule import Check, Filter, Rule, Topic

Hearers = tuple[tuple[Rule, Check[Any]], ...]


def hearers(event: Any) -> Hearers:
    kind: type = type(event)
    if kind is Called:
        function = getattr(event.call.at.node, "func", None)
        name = getattr(function, "attr", None) or getattr(function, "id", "")
        return _hearers(kind, event.callee.api, name, bool(event.call.kwargs))
    return _hearers(kind, event.value.api, event.name) if kind is AttributeRead else _hearers(kind)


@lru_cache(maxsize=20_000)
def _hearers(kind: type, api: str | None = None, name: str = "", has_keywords: bool = False) -> Hearers:
    topic = Topic(api or "", name, has_keywords)
    return tuple((rule, check) for rule, only, check in _subscribers(kind) if only is None or only(topic))


@cache
def _subscribers(kind: type) -> list[tuple[Rule, Filter | None, Check[Any]]]:
    return [(rule, only, check) for rule in RULES for heard, only, check in rule.checks if heard is kind]
