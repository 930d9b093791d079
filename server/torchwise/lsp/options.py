"""The client's settings: `initializationOptions`, and the `torchwise` configuration section."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from torchwise.ide.selection import Overrides, prefixes
from torchwise.project.discovery import absolute
from torchwise.project.settings import SettingsError, string_list

T = TypeVar("T")


@dataclass(frozen=True)
class ClientOptions:
    overrides: Overrides = Overrides()
    site_packages: tuple[Path, ...] = ()
    folder_packages: tuple[tuple[Path, tuple[Path, ...]], ...] = ()
    """For the workspace folders that have an interpreter of their own, the innermost first."""
    confirm: bool = False
    """Whether the client implements `torchwise.confirm` and `torchwise.insertCell`."""
    commands: bool = False
    """Whether the client implements `torchwise.showRule` and `torchwise.reveal`, and shows our commands' results."""
    inlay_hints: bool = True
    snippets: bool = True
    """Off for a client that loads the snippets itself."""
    diagnostics: str = "auto"
    """`push`, `pull`, or `auto` to go by the client's capabilities. Read at the start only."""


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

    def by_folder(key: str) -> tuple[tuple[Path, tuple[Path, ...]], ...]:
        where, table = f"editor setting `torchwise.{key}`", values.get(key) or {}
        try:
            if not isinstance(table, dict):
                raise SettingsError(f"{where} must map folders to lists of strings, not {table!r}")
            found = [(absolute(name), tuple(map(absolute, string_list(table[name], where)))) for name in table]
        except SettingsError as error:
            problems.append(str(error))
            return ()
        return tuple(sorted(found, key=lambda entry: -len(entry[0].parts)))

    def one_of(key: str, default: T, *others: T) -> T:
        value = values.get(key)
        if value is not None and value not in (default, *others):
            allowed = " or ".join(map(json.dumps, (default, *others)))
            problems.append(f"editor setting `torchwise.{key}` must be {allowed}, not {json.dumps(value)}")
        return next((other for other in others if other == value), default)

    options = ClientOptions(
        overrides=Overrides(strings("select", rules=True) or None, strings("ignore", rules=True)),
        site_packages=tuple(absolute(entry) for entry in strings("sitePackages", rules=False)),
        folder_packages=by_folder("folderPackages"),
        confirm=one_of("confirm", False, True),
        commands=one_of("commands", False, True),
        inlay_hints=one_of("inlayHints", True, False),
        snippets=one_of("snippets", True, False),
        diagnostics=one_of("diagnostics", "auto", "push", "pull"),
    )
    return options, problems
