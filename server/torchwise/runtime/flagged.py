"""Rewrites the syntax tree so that the flagged line says when it has run. No line number changes."""

from __future__ import annotations

import ast
from typing import Any

PASSED = "__torchwise_passed__"
"""The builtin that the rewritten code calls. It hands back its argument."""

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def mark_line(tree: ast.Module, line: int) -> bool:
    """Returns whether the line holds any code."""
    found = _find(tree, line)
    if found is None:
        return False
    block, node = found
    if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Lambda):
        node.value.body = _call(node.value.body, node.value.body)
    elif isinstance(node, ast.Return) and node.value is not None:
        node.value = _call(node.value, node.value)
    elif isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
        block.insert(block.index(node), _statement(node))
    elif isinstance(node, ast.If | ast.While):
        truth = ast.IfExp(node.test, ast.Constant(True), ast.Constant(False))
        node.test = _call(node.test, ast.copy_location(truth, node.test))
    elif isinstance(node, ast.Match):
        node.subject = _call(node.subject, node.subject)
    elif hasattr(node, "body") and not isinstance(node, ast.ClassDef):
        documented = isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None
        node.body.insert(int(documented), _statement(node.body[0]))
        if isinstance(node, ast.For | ast.AsyncFor):  # it may have nothing to loop over
            node.orelse.insert(0, _statement(node))
    else:
        after = block.index(node) + 1
        while after < len(block) and (block[after].lineno <= line or _is_future_import(block[after])):
            after += 1
        block.insert(after, _statement(node))
    ast.fix_missing_locations(tree)
    return True


def _find(parent: ast.AST, line: int) -> tuple[list[Any], Any] | None:
    """The innermost statement on `line` and the block that holds it. A compound one is on its header's lines."""
    for field in ("body", "handlers", "orelse", "finalbody", "cases"):
        block = getattr(parent, field, [])
        for node in block:
            if isinstance(node, ast.match_case):
                first, last = node.pattern.lineno, node.body[-1].end_lineno
            else:
                first, last = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])]), node.end_lineno
            if not first <= line <= (last or first):
                continue
            in_header = not getattr(node, "body", None) or line < node.body[0].lineno
            return _find(node, line) or ((block, node) if in_header else None)
    return None


def _is_future_import(node: ast.AST) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _call(at: ast.AST, *arguments: ast.expr) -> ast.expr:
    call = ast.Call(ast.Name(PASSED, ast.Load()), list(arguments), [])
    return ast.copy_location(call, at)


def _statement(at: ast.AST) -> ast.stmt:
    statement = ast.Expr(ast.Call(ast.Name(PASSED, ast.Load()), [], []))
    for node in ast.walk(statement):
        # One line only: a debugger would take a call that spans the statement for a second visit.
        vars(node).update(lineno=vars(at)["lineno"], end_lineno=vars(at)["lineno"], col_offset=0, end_col_offset=0)
    return statement
