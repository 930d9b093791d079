"""Cuts out statements that are too deep to analyse, so that nothing which walks a tree runs out of stack."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.source.broken import BROKEN, statement_stand_in
from torchwise.source.document import Document
from torchwise.source.limits import MAX_DEPTH

_Slot = tuple[list[ast.stmt], int]


def cut_deep_statements(tree: ast.Module, document: Document) -> list[ast.stmt]:
    """Replace each by a stand-in that forgets what it may change, and return those that were cut."""
    cut = {(id(block), index): (block, index) for block, index in _too_deep(tree, document)}
    if not cut:
        return []
    imported = {(node.asname or node.name).partition(".")[0] for node in ast.walk(tree) if isinstance(node, ast.alias)}
    statements = [block[index] for block, index in cut.values()]
    for block, index in cut.values():
        block[index] = _stand_in(block[index], imported)
    return statements


def has_deep_statements(tree: ast.Module, document: Document) -> bool:
    return next(_too_deep(tree, document), None) is not None


def _too_deep(tree: ast.Module, document: Document) -> Iterator[_Slot]:
    """Where each lies. A chain of `elif`s counts as the one statement that it looks like."""
    offsets = document.line_offsets
    pending: list[tuple[ast.AST, int, _Slot]] = [(node, 1, (tree.body, i)) for i, node in enumerate(tree.body)]
    while pending:
        node, depth, slot = pending.pop()
        if depth > MAX_DEPTH:
            yield slot
            continue
        if isinstance(node, ast.expr | ast.stmt) and not getattr(node, "decorator_list", None):
            # Each level takes a character at least, which spares most of the tree a visit.
            length = offsets[min(node.end_lineno or 0, len(offsets) - 1)] - offsets[node.lineno - 1]
            if depth + length < MAX_DEPTH:
                continue
        for name, value in ast.iter_fields(node):
            for index, child in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(child, ast.stmt):
                    is_elif = name == "orelse" and isinstance(child, ast.If) and len(value) == 1
                    # A short statement at the end of a long chain is not the one to blame.
                    is_own = not is_elif and depth < MAX_DEPTH // 2
                    pending.append((child, depth + 1, (value, index) if is_own else slot))
                elif isinstance(child, ast.AST):
                    pending.append((child, depth + 1, slot))


def _stand_in(statement: ast.stmt, imported: set[str]) -> ast.stmt:
    changed, returns = [getattr(statement, "name", "")], False
    for node in () if changed[0] else ast.walk(statement):
        returns |= isinstance(node, ast.Return)
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            changed.append(_variable(node))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            receiver = _variable(getattr(node.value.func, "value", node))
            changed += [] if receiver in imported or receiver == "self" else [receiver]
    code = statement_stand_in(f"{', '.join(dict.fromkeys(filter(None, changed)))} =", ())
    result = ast.parse(f"if True:\n {code}" + (f"\n if {BROKEN}(): return {BROKEN}()" if returns else "")).body[0]
    for node in ast.walk(result):
        ast.copy_location(node, statement)
    return result


def _variable(node: ast.AST) -> str:
    """`a` for `a[0].b`, and `self.a` for `self.a.b`."""
    attribute = ""
    while isinstance(node, ast.Attribute | ast.Subscript):
        attribute, node = getattr(node, "attr", ""), node.value
    name = node.id if isinstance(node, ast.Name) else ""
    return f"self.{attribute}" if name == "self" and attribute else name
