"""Records what an analysis asked of the project, so that its result can be reused while the answers hold."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from torchwise.project.assignments import ASSIGNED
from torchwise.project.bindings import returns_its_argument, walk
from torchwise.project.module import FunctionNode, ModuleFile, first_line
from torchwise.project.project import Project

Answer = TypeVar("Answer", bound=Hashable)
Question = tuple[Callable[..., Hashable], tuple[Any, ...]]
Asker = TypeVar("Asker", bound=Callable[..., Hashable])

_UNASKED: Hashable = object()
_CLASS_STORE = rf"(?m)^[ \t]*(?:\w+\.)*((?:[A-Z]\w*|cls)\.\w+)(?: [-+*]=|{ASSIGNED})"
_WIDE: set[Callable[..., Hashable]] = set()


def wide(question: Asker) -> Asker:
    """Marks a question that takes a path first, and yet depends on more than that file's text."""
    _WIDE.add(question)
    return question


def only_file(question: Question) -> Path | None:
    """The file whose text alone decides the answer, if there is one."""
    function, arguments = question
    return arguments[0] if arguments and isinstance(arguments[0], Path) and function not in _WIDE else None


class Reads:
    def __init__(self, project: Project, answers: dict[Question, Hashable]) -> None:
        """`answers` is shared by everything that looks at the same state of the project."""
        self.project = project
        self._answers = answers
        self.asked: dict[Question, Hashable] = {}

    def sibling(self) -> Reads:
        """For another result, with the same state of the project."""
        return Reads(self.project, self._answers)

    def ask(self, question: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """`question` takes the project, then the arguments, and depends on nothing else.

        If the first argument is a path, it may depend only on that file's text, unless it is marked `wide`.
        """
        key = (question, arguments)
        answer = self.asked.get(key, _UNASKED)
        if answer is _UNASKED:
            answer = self.asked[key] = self.answer(key)
        return answer  # type: ignore[return-value]

    def answer(self, question: Question) -> Hashable:
        """Without recording it."""
        answer = self._answers.get(question, _UNASKED)
        if answer is _UNASKED:
            answer = self._answers[question] = question[0](self.project, *question[1])
        return answer

    def unit(self, file: ModuleFile, line: int) -> None:
        self.ask(unit_digest, file.path, file.unit_at(line).key)

    def is_assigned_below(self, file: ModuleFile, name: str, line: int) -> bool:
        unit = file.unit_at(line)
        return self.ask(is_assigned_after, file.path, name, unit.key, line - unit.line)

    def first_changed(self, asked: dict[Question, Hashable]) -> Question | None:
        return next((question for question, answer in asked.items() if self.answer(question) != answer), None)


def unit_digest(project: Project, path: Path, key: Hashable) -> int | None:
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    return unit.digest ^ file.spellings if file and unit else None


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


def class_attributes_set(project: Project, path: Path) -> frozenset[str]:
    """Such as `Config.size` and `cls.count`."""
    return _class_attributes_set_in(project.index.text(path))


def all_class_attributes_set(project: Project) -> frozenset[str]:
    return frozenset().union(
        *(class_attributes_set(project, path) for path in project.index.files_matching(_CLASS_STORE))
    )


@lru_cache(maxsize=1024)
def _class_attributes_set_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(_CLASS_STORE, text))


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


def is_identity(project: Project, path: Path, key: Hashable) -> bool:
    """Whether a unit is a function that returns its argument."""
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    return bool(unit and isinstance(unit.nodes[0], ast.FunctionDef) and returns_its_argument(unit.nodes[0]))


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
        for node in walk(statement)
    )


@wide
def module_path(project: Project, importer: Path, name: str, level: int) -> Path | None:
    document = project.readable_document(importer)
    return project.importer.find(document, name, level) if document else None


@wide
def submodule_path(project: Project, package: Path, name: str) -> Path | None:
    return project.importer.inside(package, name)


def is_readable(project: Project, path: Path) -> bool:
    return project.readable_document(path) is not None


def file_matches(project: Project, path: Path, pattern: str) -> bool:
    return project.readable_document(path) is not None and project.index.matches(path, pattern)


def project_matches(project: Project, pattern: str) -> bool:
    return bool(project.index.files_matching(pattern))


@wide
def program_matches(project: Project, path: Path, pattern: str) -> bool:
    """Whether another file that runs in the same program as this one matches."""
    index = project.index
    return any(
        other != path and (index.reaches(other, path) or index.reaches(path, other))
        for other in index.files_matching(pattern)
    )


@wide
def sibling_matches(project: Project, path: Path, pattern: str) -> bool:
    """Whether a file matches that a program imports beside this one, as it may a launcher."""
    index = project.index
    return any(
        user != path and index.imports(user, other) and index.reaches(user, path)
        for other in index.files_matching(pattern)
        if other != path
        for user in index.files_matching(rf"\bimport\b.*\b{re.escape(other.stem)}\b|\b{re.escape(other.stem)} import\b")
    )
