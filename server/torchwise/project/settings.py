"""Settings from `torchwise.toml` or the `[tool.torchwise]` table of `pyproject.toml`."""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torchwise.source.limits import MAX_SETTINGS
from torchwise.source.reading import UnreadableError, marked_encoding, read_bytes

SETTINGS_FILES = ("torchwise.toml", "pyproject.toml")
"""In one folder, the first wins."""

_KEYS = ("select", "ignore", "exclude", "severity", "extra-paths", "torch-version")
_SEVERITIES = ("error", "warning", "information", "hint")


class SettingsError(Exception):
    """The message names the setting and where it came from."""


@dataclass(frozen=True)
class Settings:
    path: Path | None = None
    """The file that they came from. Patterns and paths are relative to its folder."""
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    severity: tuple[tuple[str, str], ...] = ()
    extra_paths: tuple[Path, ...] = ()
    torch_version: tuple[int, int] | None = None


def find_settings(folder: Path) -> Settings:
    """The nearest settings at or above `folder`, looking no further than the top of its repository."""
    for parent in (folder, *folder.parents):
        for name in SETTINGS_FILES:
            settings = read_settings(parent / name)
            if settings is not None:
                return settings
        if os.path.exists(parent / ".git"):
            break
    return Settings()


def read_settings(path: Path) -> Settings | None:
    """None if there is no such file, or it is a `pyproject.toml` without our table."""
    shared = path.name == "pyproject.toml"
    if not (os.path.isfile(path) if shared else os.path.lexists(path)):
        return None
    try:
        data = read_bytes(path, MAX_SETTINGS)
        encoding = marked_encoding(data) or "utf-8"
        # A comment in another encoding does no harm.
        text = data.decode(encoding, errors="replace")
        if shared and "torchwise" not in text:
            return None
        table: object = parse_toml(re.sub(r"\r+\n?", "\n", text))
    except UnreadableError as error:
        raise SettingsError(f"{path}: cannot be read: {error}") from error
    except RecursionError as error:
        raise SettingsError(f"{path}: it is nested too deeply") from error
    except ValueError as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from error
    if shared:
        for key in ("tool", "torchwise"):
            table = table.get(key) if isinstance(table, dict) else None
        if table is None:
            return None
    if not isinstance(table, dict):
        raise SettingsError(f"{path}: `tool.torchwise` must be a table")
    if "\ufffd" in repr(table):
        raise SettingsError(f"{path}: a setting holds bytes that are not valid UTF-8; save the file as UTF-8")
    return _from_table(table, path)


def string_list(value: object, where: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise SettingsError(f"{where} must be a list of strings, not {value!r}")
    return tuple(value)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word: a question, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=0.7)
    return f" (did you mean `{close[0]}`?)" if close else ""


def parse_version(text: str) -> tuple[int, int] | None:
    """The major and minor numbers of `2.4`, `2.4.1` or `2.4.1+cu121`."""
    found = re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})(?:[.+a-z-].*)?", text)
    return (int(found[1]), int(found[2])) if found else None


def parse_toml(text: str) -> dict[str, object]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def _from_table(table: Mapping[str, object], path: Path) -> Settings:
    if "tool" in table and path.name != "pyproject.toml":
        raise SettingsError(f"{path}: settings stand at the top of this file, without `[tool.torchwise]`")
    for key in table:
        if key not in _KEYS:
            hint = suggestion(key, _KEYS) or f" (the settings are {', '.join(_KEYS)})"
            raise SettingsError(f"{path}: unknown setting `{key}`{hint}")

    def strings(key: str) -> tuple[str, ...]:
        return string_list(table.get(key, []), f"{path}: `{key}`")

    severity = table.get("severity", {})
    if not isinstance(severity, dict):
        raise SettingsError(f'{path}: `severity` must be a table such as {{ TW101 = "error" }}')
    for rule, level in severity.items():
        if str(level).lower() not in _SEVERITIES:
            raise SettingsError(f"{path}: `severity.{rule}` must be one of {', '.join(_SEVERITIES)}, not {level!r}")
    extra_paths = tuple(
        Path(os.path.abspath(path.parent / os.path.expanduser(entry))) for entry in strings("extra-paths")
    )
    written = table.get("torch-version")
    torch_version = parse_version(written) if isinstance(written, str) else None
    if written is not None and torch_version is None:
        raise SettingsError(f'{path}: `torch-version` must be a string such as "2.4", not {written!r}')
    return Settings(
        path=path,
        select=strings("select") if "select" in table else None,
        ignore=strings("ignore"),
        exclude=strings("exclude"),
        severity=tuple((rule, level.lower()) for rule, level in severity.items()),
        extra_paths=extra_paths,
        torch_version=torch_version,
    )
