"""The library name that the source spells, which the engine's values forget when they follow an alias."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.project import reads
from torchwise.project.bindings import dotted_name, own_nodes
from torchwise.project.module import FunctionNode


def imported(at: Place) -> Iterator[tuple[str, ast.alias]]:
    """The full name of everything that an import statement asks for."""
    node = at.node
    if isinstance(node, ast.Import):
        yield from ((alias.name, alias) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((f"{node.module}.{alias.name}", alias) for alias in node.names)


def written_name(it: Interpreter, at: Place) -> str | None:
    """`torch.nn.functional.relu` for `F.relu`, if one import alone gives `F` its meaning."""
    root, dot, rest = (dotted_name(at.node) or "").partition(".")
    meanings = set(_meanings(it, at, root)) if root else set()
    meaning = meanings.pop() if len(meanings) == 1 else None
    return meaning and meaning + dot + rest


def _meanings(it: Interpreter, at: Place, name: str) -> Iterator[str | None]:
    """What each binding of a name imports. `None` stands for one that is no import."""
    outer = at.parent
    while outer is not None:
        if isinstance(outer.node, FunctionNode | ast.Lambda):
            local = list(_bindings(at, list(ast.walk(outer.node)), name))
            if local:
                return iter(local)
        outer = outer.parent
    it.reads.ask(reads.global_digest, at.file.path, name)
    statements = at.file.bindings.slice(name)
    return _bindings(at, [node for statement in statements for node in own_nodes(statement)], name)


def _bindings(at: Place, nodes: list[ast.AST], name: str) -> Iterator[str | None]:
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for full, alias in imported(at.to(node)):
                is_package = isinstance(node, ast.Import) and not alias.asname
                if (alias.asname or alias.name.partition(".")[0]) == name:
                    yield name if is_package else full
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name:
            yield None
        elif getattr(node, "arg" if isinstance(node, ast.arg) else "name", None) == name:
            yield from () if isinstance(node, ast.alias) else (None,)
