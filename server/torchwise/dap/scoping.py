"""Which names a piece of syntax reads and binds, by Python's rules of scope."""

from __future__ import annotations

import ast
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def executed(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run when `node` does, which leaves out the bodies of functions."""
    queue = [node]
    while queue:
        yield (node := queue.pop())
        body = node.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else []
        queue += [child for child in ast.iter_child_nodes(node) if not any(child is part for part in body)]


def bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    name = node.arg if isinstance(node, ast.arg) else getattr(node, "name", None) or getattr(node, "rest", None)
    return {name} if isinstance(name, str) else set()


def free_names(root: ast.AST) -> set[str]:
    """The names that `root` takes from the scope around it."""
    names: set[str] = set()
    queue = [root]
    while queue:
        node = queue.pop()
        if isinstance(node, FUNCTIONS + _COMPREHENSIONS):
            inner = set().union(*map(free_names, ast.iter_child_nodes(node)))
            names |= inner - _locals(node)
            outside = [node.generators[0].iter] if isinstance(node, _COMPREHENSIONS) else [node.args]
            queue += outside
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
            queue += ast.iter_child_nodes(node)
    return names


def _locals(scope: ast.AST) -> set[str]:
    if isinstance(scope, _COMPREHENSIONS):
        return {name for part in scope.generators for node in ast.walk(part.target) for name in bound_by(node)}
    assert isinstance(scope, FUNCTIONS)
    names = {node.arg for node in ast.iter_child_nodes(scope.args) if isinstance(node, ast.arg)}
    for statement in scope.body if isinstance(scope.body, list) else []:
        names |= bound_names(statement)
    return names - declared_global(scope)


def bound_names(root: ast.AST) -> set[str]:
    names = bound_by(root)
    if not isinstance(root, (*FUNCTIONS, ast.ClassDef, ast.comprehension)):
        names = names.union(*map(bound_names, ast.iter_child_nodes(root)))
    return names


def declared_global(root: ast.AST) -> set[str]:
    return {name for node in ast.walk(root) if isinstance(node, ast.Global) for name in node.names}


def bound_first(statement: ast.stmt, candidates: set[str]) -> set[str]:
    """The names that a `for` or a `with` binds before it reads them."""
    if not isinstance(statement, ast.For | ast.With):
        return set()
    header = [statement.iter] if isinstance(statement, ast.For) else list(statement.items)
    read = set().union(*map(free_names, header))
    bound = bound_names(statement.target) if isinstance(statement, ast.For) else set().union(*map(bound_names, header))
    for part in statement.body:
        read |= free_names(part) - bound - bound_first(part, candidates)
        bound |= bound_names(part) if isinstance(part, ast.Assign) else set()
    read = read.union(*map(free_names, getattr(statement, "orelse", [])))
    return candidates - read
