"""From a module's name to its file: a path look-up, then jedi."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from torchwise.source.document import Document
from torchwise.source.limits import MAX_CODE
from torchwise.source.reading import UnreadableError, read_bytes

log = logging.getLogger("torchwise")

_REQUIRES_TORCH = re.compile(r"^Requires-Dist: torch\b(?![-_])(?!.*extra)", re.MULTILINE)
_FRAMEWORKS = frozenset(
    {"accelerate", "deepspeed", "fastai", "ignite", "lightning", "pytorch_lightning", "transformers"}
)
"""They move models and step optimizers by means too dynamic to follow, so calls into them stay unknown."""


class Importer:
    def __init__(
        self, root: Path, search_paths: Sequence[Path], site_packages: Sequence[Path], is_file: Callable[[Path], bool]
    ) -> None:
        self._root = root
        self._search_paths = list(search_paths)
        self._site_packages = list(site_packages)
        self._is_file = is_file
        self._found: dict[tuple[Path, str, int], Path | None] = {}
        self._found_by_jedi: dict[tuple[Path, str, tuple[str, ...]], Path | None] = {}
        self._roots_by_folder: dict[Path, list[Path]] = {}
        self._found_by_root: dict[tuple[Path, str], Path | None] = {}
        self._named: dict[str, bool] = {}

    def clear(self) -> None:
        for table in (self._found, self._found_by_jedi, self._roots_by_folder, self._found_by_root, self._named):
            table.clear()

    def find(self, importer: Document, name: str, level: int = 0) -> Path | None:
        """A module's file, a package's `__init__.py`, or the folder of a package that has none."""
        key = (importer.path.parent, name, level)
        if key not in self._found:
            self._found[key] = self._look_up(*key)
        found = self._found[key]
        if found is None and not level and name not in sys.stdlib_module_names and "sys.path" in importer.text:
            return self._ask_jedi(importer, name)
        return found

    def inside(self, package: Path, name: str) -> Path | None:
        """A submodule of what `find` returned."""
        if package.name == "__init__.py":
            return self._module_at(package.parent / name)
        return None if package.suffix == ".py" else self._module_at(package / name)

    def _look_up(self, folder: Path, name: str, level: int) -> Path | None:
        if level:
            base = folder if level == 1 else folder.parents[min(level - 2, len(folder.parents) - 1)]
            return self._module_at(base.joinpath(*name.split(".")) if name else base, package_only=not name)
        if name.partition(".")[0] in sys.stdlib_module_names:
            return None
        namespace = None
        for path in self._candidates(folder, name):
            if path and path.suffix == ".py":
                return path
            namespace = namespace or path
        return namespace

    def _candidates(self, folder: Path, name: str) -> Iterator[Path | None]:
        yield from (self._under(root, name) for root in self._roots(folder))
        top = name.partition(".")[0]
        for site in () if top in _FRAMEWORKS else self._site_packages:
            if (path := self._under(site, name)) and _builds_on_torch(site, top):
                yield path

    def _roots(self, folder: Path) -> list[Path]:
        if folder not in self._roots_by_folder:
            around = (folder, *folder.parents)
            outside = next((path for path in around if not self._is_file(path / "__init__.py")), folder)
            inside = (parent for parent in folder.parents if parent.is_relative_to(self._root))
            roots = (outside, *self._search_paths, self._root, self._root / "src", folder, *inside)
            self._roots_by_folder[folder] = list(dict.fromkeys(roots))
        return self._roots_by_folder[folder]

    def _under(self, root: Path, name: str) -> Path | None:
        if (root, name) not in self._found_by_root:
            self._found_by_root[root, name] = self._module_at(root.joinpath(*name.split(".")))
        return self._found_by_root[root, name]

    def _module_at(self, stem: Path, package_only: bool = False) -> Path | None:
        if self._is_file(stem / "__init__.py"):
            return stem / "__init__.py"
        if not package_only and self._is_file(stem.parent / f"{stem.name}.py"):
            return stem.parent / f"{stem.name}.py"
        if not os.path.isdir(stem):
            return None
        try:
            return stem if next(stem.glob("*.py"), None) or next(stem.glob("*/*.py"), None) else None
        except OSError:
            return None

    def _ask_jedi(self, importer: Document, name: str) -> Path | None:
        """jedi follows a file's own changes to `sys.path`."""
        changes = tuple(line for line in importer.lines if "sys.path" in line)
        key = (importer.path, name, changes)
        if key not in self._found_by_jedi:
            self._found_by_jedi[key] = _jedi_module(self._root, importer, name) if self._is_named(name) else None
        return self._found_by_jedi[key]

    def _is_named(self, name: str) -> bool:
        """Whether the project holds anything of that name; asking jedi costs far more."""
        top = name.partition(".")[0]
        if top not in self._named:
            patterns = [f"{'*/' * depth}{top}{end}" for depth in range(1, 4) for end in (".py", "/*.py")]
            self._named[top] = any(next(self._root.glob(pattern), None) for pattern in patterns)
        return self._named[top]


def _builds_on_torch(site: Path, package: str) -> bool:
    try:
        return any(
            _REQUIRES_TORCH.search(read_bytes(metadata, MAX_CODE).decode(errors="replace"))
            for metadata in site.glob(f"{package}-*.dist-info/METADATA")
        )
    except (OSError, UnreadableError):
        return False


@cache
def _tamed_jedi() -> Any:
    """jedi imports a module that has no source, if our own interpreter can. An editable install is such a case."""
    import jedi

    load = jedi.inference.imports._load_builtin_module

    def load_only_builtins(state: object, import_names: Sequence[str], sys_path: object) -> object:
        return load(state, import_names, []) if ".".join(import_names) in sys.builtin_module_names else None

    jedi.inference.imports._load_builtin_module = load_only_builtins
    jedi.settings.auto_import_modules = []
    return jedi


def _jedi_module(root: Path, importer: Document, name: str) -> Path | None:
    jedi = _tamed_jedi()
    # With these arguments jedi starts no interpreter, and reads no settings from the project.
    project = jedi.Project(root, sys_path=[], load_unsafe_extensions=False)
    code = f"{importer.text}\nimport {name}"
    try:
        script = jedi.Script(code, path=importer.path, project=project, environment=jedi.InterpreterEnvironment())
        paths = [found.module_path for found in script.infer() if found.type == "module"]
    except Exception:
        log.exception("jedi could not resolve %s in %s", name, importer.path)
        return None
    return next((Path(path).resolve() for path in paths if path and Path(path).suffix == ".py"), None)
