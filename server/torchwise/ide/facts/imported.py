"""Names that an import alone proves to be torch's, for code that no run reaches: imports, annotations, dead ends."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.ide.anchors import name_span
from torchwise.library import catalogue
from torchwise.library.api.spelling import bindings
from torchwise.project.bindings import dotted_name
from torchwise.project.module import ModuleFile
from torchwise.source.span import Span

LIBRARIES = ("torch.", "torchvision.", "inplace_abn.")


def imported_at(file: ModuleFile, line: int, column: int) -> tuple[Span, str] | None:
    chain = list(_around(file.tree, line))
    for node in chain:
        if isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                if _covers(span := file.span(alias), line, column):
                    return _named(span, f"{node.module}.{alias.name}")
        elif isinstance(node, ast.Name | ast.Attribute) and _covers(span := name_span(file, node), line, column):
            root, dot, rest = (dotted_name(node) or "").partition(".")
            module = _only_import(file, root, chain) if root else None
            return _named(span, module + dot + rest) if module else None
    return None


def _covers(span: Span, line: int, column: int) -> bool:
    return span[1:3] <= (line, column) < span[3:5]


def _named(span: Span, dotted: str) -> tuple[Span, str] | None:
    aliases, name = catalogue.load().aliases, ""
    for part in dotted.split("."):
        name = f"{name}.{part}".lstrip(".")
        name = aliases.get(name, name)
    return (span, name) if name.startswith(LIBRARIES) else None


def _around(root: ast.AST, line: int) -> Iterator[ast.AST]:
    """The nodes that reach over a line."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        for inner in ast.iter_child_nodes(node):
            first = min(getattr(each, "lineno", line) for each in (inner, *getattr(inner, "decorator_list", ())))
            if first <= line <= (getattr(inner, "end_lineno", None) or line):
                pending.append(inner)


def _only_import(file: ModuleFile, name: str, chain: list[ast.AST]) -> str | None:
    """What the name is imported as, if nothing at the top level or in the definitions around binds it otherwise."""
    scopes = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
    roots = [*file.bindings.slice(name), *(node for node in chain if isinstance(node, scopes))]
    meanings = {meaning for root in roots for meaning in _meanings(root, name)}
    return meanings.pop() if len(meanings) == 1 and name not in file.bindings.rebound else None


def _meanings(root: ast.AST, name: str) -> Iterator[str | None]:
    """`None` for each binding that is no absolute import. Of a class, only its own statements count."""
    if isinstance(root, ast.ClassDef):
        yield from [None] * any(getattr(node, "name", None) == name for node in (root, *root.body))
        for statement in root.body:
            yield from _meanings(statement, name) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
        return
    yield from (meaning for bound, meaning in bindings(ast.walk(root)) if bound == name)
