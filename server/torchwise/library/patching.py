"""Patches of torch that a file makes as it is imported, which a run of other code does not get to see."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.patches import patch
from torchwise.engine.values import Unknown
from torchwise.project.assignments import ASSIGNED, assignment
from torchwise.project.bindings import children
from torchwise.project.module import FunctionNode
from torchwise.project.project import Project
from torchwise.project.reads import wide

_SEEMS_TO_PATCH = rf"\n[ \t]*(?=\w+\.)(?:torch|th|nn|F|Tensor|\w+\.(?:Tensor|nn|cuda))\.(?!backends\.)[\w.]+{ASSIGNED}"


def assume_patches(it: Interpreter, is_script: bool) -> None:
    """A script makes its own as it runs."""
    for member in it.reads.ask(_patched_in_program, it.file.path, is_script):
        owner, _, name = member.rpartition(".")
        patch(it, it.registry.aliases.get(owner, owner), name, Unknown(), Unknown())


@wide
def _patched_in_program(project: Project, path: Path, is_script: bool) -> frozenset[str]:
    index, found = project.index, set[str]()
    for other in index.files_matching(_SEEMS_TO_PATCH):
        is_run = not is_script if other == path else index.reaches(path, other) or index.reaches(other, path)
        file = project.readable_module(other) if is_run else None
        if file is not None:
            found.update(map(file.full_name, _stored_on_import(file.tree.body)))
    return frozenset(name for name in found if name.startswith("torch."))


def _stored_on_import(nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
    """The attributes that top-level code assigns. A constant sets a flag, which is no patch."""
    for node in nodes:
        store = assignment(node)
        if store is not None and not isinstance(store.value, ast.Constant):
            yield from (target for target in store.targets if isinstance(target, ast.Attribute))
        elif isinstance(node, ast.stmt | ast.ExceptHandler) and not isinstance(node, FunctionNode | ast.ClassDef):
            yield from _stored_on_import(children(node))
