"""The client's settings: `initializationOptions`, and the `torchwise` configuration section."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torchwise.ide.selection import Overrides, prefixes
from torchwise.project.discovery import absolute
from torchwise.project.settings import SettingsError, string_list


@dataclass(frozen=True)
class ClientOptions:
    overrides: Overrides = Overrides()
    site_packages: tuple[Path, ...] = ()
    confirm: bool = False
    """Whether the client implements `torchwise.confirm` and `torchwise.insertCell`."""


def parse_options(values: Mapping[str, object]) -> tuple[ClientOptions, list[str]]:
    """Also returns a message for each bad setting, which falls back to its default."""
    problems = []

    def strings(key: str, *, rules: bool) -> tuple[str, ...]:
        where = f"editor setting `torchwise.{key}`"
        try:
            found = () if values.get(key) in (None, {}) else string_list(values[key], where)  # Lua's empty list is {}.
            return prefixes(found, where) if rules else found
        except SettingsError as error:
            problems.append(str(error))
            return ()

    overrides = Overrides(strings("select", rules=True) or None, strings("ignore", rules=True))
    site_packages = tuple(absolute(entry) for entry in strings("sitePackages", rules=False))
    return ClientOptions(overrides, site_packages, values.get("confirm") is True), problems
