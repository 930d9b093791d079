"""Lists that are written as `[item] * n`, and so hold one object many times."""

from __future__ import annotations

import ast


def factors(node: ast.AST) -> tuple[ast.List, ast.expr] | None:
    """The list and the count of `[...] * n`, unless the count is plainly a switch between none and one."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mult):
        return None
    listing, count = (node.left, node.right) if isinstance(node.left, ast.List) else (node.right, node.left)
    is_switch = isinstance(count, ast.Compare | ast.BoolOp | ast.UnaryOp) or ast.unparse(count) in ("0", "1")
    return (listing, count) if isinstance(listing, ast.List) and not is_switch else None
