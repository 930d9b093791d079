"""The library name that the source spells, which the engine's values forget when they follow an alias."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.project import reads
from torchwise.project.bindings import dotted_name, own_nodes, walk
from torchwise.project.module import FunctionNode


def imported(node: ast.AST) -> Iterator[tuple[str, ast.alias]]:
    """The full name of everything that an import statement asks for."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, alias) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((f"{node.module}.{alias.name}", alias) for alias in node.names)


def written_name(it: Interpreter, at: Place) -> str | None:
    """`torch.nn.functional.relu` for `F.relu`, if one import alone gives `F` its meaning."""
    root, dot, rest = (dotted_name(at.node) or "").partition(".")
    meanings = _meanings(it, at, root) if root else set()
    meaning = next(iter(meanings)) if len(meanings) == 1 else None
    return meaning and meaning + dot + rest


def _meanings(it: Interpreter, at: Place, name: str) -> set[str | None]:
    """What each binding of a name imports. `None` stands for one that is no import."""
    outer = at.parent
    while outer is not None:
        if isinstance(outer.node, FunctionNode | ast.Lambda) and name in _locals(outer.node):
            return _locals(outer.node)[name]
        outer = outer.parent
    it.reads.ask(reads.global_digest, at.file.path, name)
    nodes = (node for statement in at.file.bindings.slice(name) for node in own_nodes(statement))
    return {meaning for bound, meaning in bindings(nodes) if bound == name}


@lru_cache(maxsize=64)
def _locals(function: ast.AST) -> dict[str, set[str | None]]:
    found: dict[str, set[str | None]] = {}
    for name, meaning in bindings(walk(function)):
        found.setdefault(name, set()).add(meaning)
    return found


def bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, str | None]]:
    """Each name that the nodes bind, with what it imports if they are an absolute import."""
    for node in nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                yield node.id, None
        elif isinstance(node, ast.arg):
            yield node.arg, None
        elif isinstance(node, FunctionNode | ast.ClassDef | ast.ExceptHandler | ast.MatchAs) and node.name:
            yield node.name, None
        elif isinstance(node, ast.Import | ast.ImportFrom):
            meanings = {alias: full for full, alias in imported(node)}
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                is_package = isinstance(node, ast.Import) and not alias.asname
                yield name, name if is_package else meanings.get(alias)
