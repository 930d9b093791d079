"""Weighs what a function's visible callers say about a finding that rests on an assumption."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from torchwise.engine.entries import Entry
from torchwise.ide.results import Frozen, Outcome
from torchwise.project.index import is_test
from torchwise.project.project import Project
from torchwise.project.reads import Reads, file_matches, wide
from torchwise.rules.rule import AGREED, BLIND, ENTERED, ERROR

MAX_CALLER_FILES = 6
MIN_HOST_PACKAGE = 4
"""Fewer files say too little about what a folder is for."""
_MODEL_OR_DEVICE = r"device|cuda|nn\.Module|def forward"
_ANY_DEVICE = r"(?i)cuda|gpu|device|\bmps\b|accelerat|lightning"
_ACCELERATOR = (
    r"""\.cuda\b|["'](?:cuda|mps|xpu)|\baccelerator\b|Accelerator|[Ll]ightning|torch_xla|\bTrainingArguments\b"""
)


class Callers:
    def __init__(self, reads: Reads, runs_of: Callable[[Path], list[tuple[Entry, Outcome]] | None]) -> None:
        self._reads = reads
        self._runs_of = runs_of
        """The results of a file's entry points, or `None` if they have to wait."""

    def refute(self, path: Path, entry: Entry, outcome: Outcome, report: Frozen) -> bool:
        """Whether the callers that we can see show an assumption about the unseen ones to be wrong."""
        is_device = report.doubt is not None and report.doubt[0] == AGREED
        if (report.site.path != path or is_device) and is_test(path, self._reads.project.root):
            return report.severity is not ERROR  # a test works with what it is given, and where it is run
        if report.doubt is None or entry.function is None or outcome.entered is None:
            return False
        if is_device and self._reads.ask(_is_in_host_package, path):
            return True
        users = self._reads.ask(_users, path, _known_as(entry))
        if path.suffix == ".ipynb":  # nothing imports it, so the rest of the project has no say
            stays_on_host = is_device and not self._reads.ask(file_matches, path, _ANY_DEVICE)
        else:
            stays_on_host = is_device and not self._reads.ask(_may_use_accelerator, path)
        is_private = entry.function.name.startswith("_") and not entry.function.name.endswith("__")
        if is_device and is_private and self._reads.ask(_serves_constructors, path, entry.function.name):
            return True  # a module is on the CPU while it is built
        # A smoke test at the end of a file says little about the other files that use it.
        own_file_counts = not users or is_private or stays_on_host
        any_script_counts = stays_on_host or (not is_device and len(users) <= 1)
        is_library = not stays_on_host and (len(users) > 1 or entry.function.name == "forward")
        for user in (path,) * own_file_counts + users[:MAX_CALLER_FILES]:
            runs = self._runs_of(user)
            if runs is None:
                return False
            for caller, seen in runs:
                is_caller = seen is not outcome and (ENTERED, outcome.entered) in seen.evidence
                if not is_caller or any(other.key == report.key for other in seen.reports):
                    continue
                if is_device and caller.function is not None and caller.function.name == "__getitem__":
                    return True  # samples are loaded on the CPU
                # A demo that runs a library on the CPU says little about its other users either.
                is_demo = is_device and is_library and user != path and caller.cls is None
                is_informed = caller.function is None and (is_device or (BLIND, outcome.entered) not in seen.evidence)
                if (report.doubt in seen.evidence and not is_demo) or (is_informed and any_script_counts):
                    return True
        return False


@wide
def _may_use_accelerator(project: Project, path: Path) -> bool:
    """A package that is made to be installed has users whom we cannot see."""
    is_installable = any((project.root / name).is_file() for name in ("setup.py", "setup.cfg", "pyproject.toml"))
    is_packaged = is_installable and path.with_name("__init__.py").is_file()
    return is_packaged or bool(project.index.files_matching(_ACCELERATOR))


@wide
def _is_in_host_package(project: Project, path: Path) -> bool:
    """Whether it is in a package of some size that has neither a model nor a device, as one for data has."""
    if any(file.parent == path.parent for file in project.index.files_matching(_MODEL_OR_DEVICE)):
        return False
    files = [file for file in project.index.files_matching(r"\bdef ") if file.parent == path.parent]
    return len(files) >= MIN_HOST_PACKAGE and path.parent != project.root


def _serves_constructors(project: Project, path: Path, name: str) -> bool:
    """Whether a method is used in its file, and only by `__init__`."""
    file = project.readable_module(path)
    if file is None:
        return False
    units = [file.unit_at(number) for number, line in enumerate(file.document.lines, 1) if f"self.{name}" in line]
    return bool(units) and all(getattr(unit.nodes[0], "name", "") == "__init__" for unit in units)


@wide
def _users(project: Project, path: Path, name: str) -> tuple[Path, ...]:
    """The other files that import this one and hold the name."""
    return tuple(user for user in project.index.files_naming(name) if project.index.imports(user, path))


def _known_as(entry: Entry) -> str:
    """The name that a caller uses: for `forward` and the like, that of the class."""
    name = entry.function.name if entry.function else ""
    return entry.cls.name if entry.cls is not None and (name == "forward" or name.startswith("_")) else name
