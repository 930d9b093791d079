"""Which project a file belongs to, which files to check, and where packages are installed. Nothing is run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from torchwise.project.settings import SETTINGS_FILES, Settings, SettingsError
from torchwise.source.limits import MAX_SETTINGS
from torchwise.source.reading import UnreadableError, read_bytes

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

SUFFIXES = (".py", ".ipynb")
_SKIPPED_FOLDERS = frozenset({"__pycache__", "__pypackages__", "node_modules", "site-packages", "dist-packages"})

_Ignores = tuple[tuple[Path, "GitIgnoreSpec"], ...]


def absolute(path: Path | str) -> Path:
    """The one spelling of a path that the analysis uses. Links stay, as they do in an editor."""
    return Path(os.path.abspath(path))


def project_root(path: Path, folders: Sequence[Path] = ()) -> Path:
    """The nearest folder above a file with settings or `.git`, else the first of `folders` that holds it.

    A file outside all of these stands alone with its package. The home folder and anything above it
    is too wide to be a project.
    """
    home = Path(os.path.expanduser("~"))
    too_wide = {home, *home.parents, Path(path.anchor)}
    for parent in path.parents:
        if parent not in too_wide and any(os.path.exists(parent / name) for name in (*SETTINGS_FILES, ".git")):
            return parent
    for folder in folders:
        if folder not in too_wide and folder in path.parents:
            return folder
    root = path.parent
    while os.path.isfile(root / "__init__.py") and root.parent != root:
        root = root.parent
    return root


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def is_excluded(path: Path, settings: Settings, *, folder: bool = False) -> bool:
    if not settings.exclude or settings.path is None or settings.path.parent not in path.parents:
        return False
    try:
        patterns = _compile(settings.exclude)
    except ValueError as error:
        raise SettingsError(f"{settings.path}: `exclude`: {error}") from error
    return patterns.match_file(_relative(path, settings.path.parent, folder))


def source_files(
    folder: Path,
    settings_in: Callable[[Path], Settings] = lambda folder: Settings(),
    on_error: Callable[[Path], None] = lambda folder: None,
) -> Iterator[Path]:
    """Python files and notebooks under `folder`, in a fixed order.

    Skips hidden folders, environments, links to folders, and what `exclude` or a `.gitignore` names.
    `on_error` hears of each folder that cannot be listed.
    """
    pending = [(folder, _inherited_ignores(folder))]
    while pending:
        current, ignores = pending.pop()
        try:
            with os.scandir(current) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            on_error(current)
            continue
        names = {entry.name for entry in entries}
        if current != folder and not names.isdisjoint(("pyvenv.cfg", "conda-meta")):
            continue
        if ".git" in names:
            ignores = ()
        if ".gitignore" in names or ".git" in names:
            ignores += _read_ignore(current)
        settings = settings_in(current)
        children = []
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            wanted = entry.name not in _SKIPPED_FOLDERS if is_folder else entry.name.lower().endswith(SUFFIXES)
            if not wanted or entry.name.startswith("."):
                continue
            path = current / entry.name
            if is_excluded(path, settings, folder=is_folder) or _is_ignored(path, ignores, is_folder):
                continue
            if is_folder:
                children.append((path, ignores))
            elif not os.path.isdir(path):
                yield path
        pending.extend(reversed(children))


def site_packages(root: Path) -> tuple[Path, ...]:
    """The packages of the active environment, else of one kept in the project, else of this interpreter.

    Conda's base environment is active in most shells without being chosen, so the project's own comes first.
    """
    active = os.environ.get("VIRTUAL_ENV", "")
    if os.environ.get("PRE_COMMIT") and os.path.basename(active).startswith("py_env"):
        active = ""  # pre-commit made it for torchwise alone.
    candidates = (active, root / ".venv", root / "venv", os.environ.get("CONDA_PREFIX"))
    for candidate in candidates:
        if candidate and (found := _environment_packages(absolute(candidate))):
            return found
    own = (Path(entry) for entry in sys.path)
    return tuple(entry for entry in own if entry.name in ("site-packages", "dist-packages") and os.path.isdir(entry))


def _environment_packages(prefix: Path) -> tuple[Path, ...]:
    found = _packages_under(prefix, "*")
    lines = _lines(prefix / "pyvenv.cfg")
    config = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    if found and config.get("include-system-site-packages", "").lower() == "true" and "home" in config:
        home = Path(config["home"])
        found += _packages_under(home.parent if home.name == "bin" else home, found[0].parent.name)
    return found


def _packages_under(prefix: Path, python: str) -> tuple[Path, ...]:
    try:
        found = [*sorted(prefix.glob(f"lib/{python}/site-packages"), reverse=True), prefix / "Lib" / "site-packages"]
    except OSError:
        return ()
    # Conda links lib/python3.1 to lib/python3.1x.
    return tuple(path for path in found if os.path.isdir(path) and not path.parent.is_symlink())


@lru_cache(maxsize=256)
def _compile(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns, backend="simple")


def _relative(path: Path, base: Path, folder: bool) -> str:
    return path.relative_to(base).as_posix() + ("/" if folder else "")


def _lines(path: Path) -> list[str]:
    try:
        return read_bytes(path, MAX_SETTINGS).decode("utf-8-sig", errors="replace").splitlines()
    except UnreadableError:
        return []


def _read_ignore(folder: Path) -> _Ignores:
    """A repository's own `.git/info/exclude` counts as the start of its top `.gitignore`."""
    lines = _lines(folder / ".git" / "info" / "exclude") + _lines(folder / ".gitignore")
    lines = [line for line in lines if line and not line.startswith("#")]
    if not lines:
        return ()
    try:
        return ((folder, _compile(tuple(lines))),)
    except ValueError:
        return ((folder, _compile(tuple(_valid(lines)))),)


def _valid(patterns: Iterable[str]) -> Iterator[str]:
    """Git passes over a malformed pattern."""
    for pattern in patterns:
        try:
            _compile((pattern,))
        except ValueError:
            continue
        yield pattern


def _inherited_ignores(folder: Path) -> _Ignores:
    """The `.gitignore` files above `folder` in its repository. None apply if they ignore `folder`: it was asked for."""
    ignores: _Ignores = ()
    for parent in folder.parents:
        ignores = _read_ignore(parent) + ignores
        if os.path.exists(parent / ".git"):
            return () if _is_ignored(folder, ignores, True) else ignores
    return ()


def _is_ignored(path: Path, ignores: _Ignores, folder: bool) -> bool:
    for base, patterns in reversed(ignores):
        verdict = patterns.check_file(_relative(path, base, folder)).include
        if verdict is not None:
            return verdict
    return False
