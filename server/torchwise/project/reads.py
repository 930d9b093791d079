"""Records what an analysis asked of the project, so that its result can be reused while the answers hold."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from torchwise.project.module import FunctionNode, ModuleFile, first_line
from torchwise.project.project import Project

Answer = TypeVar("Answer", bound=Hashable)
Question = tuple[Callable[..., Hashable], tuple[Any, ...]]


class Reads:
    def __init__(self, project: Project, answers: dict[Question, Hashable]) -> None:
        """`answers` is shared by everything that looks at the same state of the project."""
        self.project = project
        self._answers = answers
        self.asked: dict[Question, Hashable] = {}

    def ask(self, question: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """`question` takes the project, then the arguments, and depends on nothing else."""
        key = (question, arguments)
        if key not in self._answers:
            self._answers[key] = question(self.project, *arguments)
        answer = self.asked[key] = self._answers[key]
        return answer  # type: ignore[return-value]

    def unit(self, file: ModuleFile, line: int) -> None:
        self.ask(unit_digest, file.path, file.unit_at(line).key)

    def still_hold(self, asked: dict[Question, Hashable]) -> bool:
        return all(self.ask(question, *arguments) == answer for (question, arguments), answer in asked.items())


def unit_digest(project: Project, path: Path, key: Hashable) -> int | None:
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    return hash((unit.digest, file.spellings)) if file and unit else None


def top_level_digest(project: Project, path: Path) -> Hashable:
    file = project.readable_module(path)
    return file and (file.outline(file.tree.body), file.bindings.rebound)


def class_digest(project: Project, path: Path, key: Hashable) -> Hashable:
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    if not file or not unit:
        return None
    node = unit.nodes[0]
    return unit.digest, file.outline(node.body) if isinstance(node, ast.ClassDef) else 0


def class_stores(project: Project, path: Path, key: Hashable) -> Hashable:
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    if not file or not unit or not isinstance(unit.nodes[0], ast.ClassDef):
        return None
    methods = [node for node in unit.nodes[0].body if isinstance(node, FunctionNode)]
    return tuple((method.name, file.stored_attributes(method)) for method in methods)


def global_digest(project: Project, path: Path, name: str) -> Hashable:
    file = project.readable_module(path)
    if file is None:
        return None
    statements = file.bindings.slice(name) or file.bindings.stars
    units = [(node, file.unit_at(node.lineno)) for node in statements]
    parts = [
        (unit.key, file.decorators(node) if isinstance(node, FunctionNode) else unit.digest) for node, unit in units
    ]
    return tuple(parts), name in file.bindings.rebound, bool(file.bindings.slice(name))


def global_is_filled(project: Project, path: Path, name: str) -> bool:
    file = project.readable_module(path)
    return file is not None and file.bindings.may_be_filled(name)


def is_assigned_after(project: Project, path: Path, name: str, key: Hashable, offset: int) -> bool:
    """Whether the top level assigns `name` below a line, which is given from the start of its unit."""
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    if not file or not unit:
        return True
    return any(_assigns_below(node, name, unit.line + offset) for node in file.bindings.slice(name))


def _assigns_below(statement: ast.stmt, name: str, line: int) -> bool:
    if isinstance(statement, FunctionNode | ast.ClassDef):
        return first_line(statement) > line
    return any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) and node.lineno > line
        for node in ast.walk(statement)
    )


def module_path(project: Project, importer: Path, name: str, level: int) -> Path | None:
    file = project.readable_module(importer)
    return project.importer.find(file.document, name, level) if file else None


def submodule_path(project: Project, package: Path, name: str) -> Path | None:
    return project.importer.inside(package, name)


def is_readable(project: Project, path: Path) -> bool:
    return project.readable_module(path) is not None


def file_matches(project: Project, path: Path, pattern: str) -> bool:
    return project.index.matches(path, pattern)


def project_matches(project: Project, pattern: str) -> bool:
    return bool(project.index.files_matching(pattern))


def program_matches(project: Project, path: Path, pattern: str) -> bool:
    """Whether another file that runs in the same program as this one matches."""
    index = project.index
    return any(
        other != path and (index.reaches(other, path) or index.reaches(path, other))
        for other in index.files_matching(pattern)
    )
