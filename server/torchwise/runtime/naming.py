"""Names tensors as the user's line does. Only plain look-ups are made, so none of the user's code runs."""

from __future__ import annotations

import ast
import itertools
import linecache
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from .places import Place
from .records import Tensor, record_of

_LONGEST = 60
_MISSING = object()


def name_tensors(tensors: list[Tensor], frame: FrameType, line: int, call: Any = None) -> list[str | None]:
    """A name for each tensor. `call` is the failed call, if `frame` made it directly."""
    tree = _parse(frame.f_code.co_filename)
    scope = {**frame.f_globals, **frame.f_locals}
    written = [(ast.unparse(node), _look_up(node, scope)) for node in _expressions(tree, line)]
    on_line = [entry for text, value in written for entry in _contents(text, value)]
    by_position = list(_arguments(tree, frame, call)) if call is not None else []
    in_scope = [entry for text, value in scope.items() if text[:2] != "__" for entry in _contents(text, value)]

    def name(tensor: Tensor) -> str | None:
        for text, value in itertools.chain(by_position, on_line, in_scope):
            if value is tensor:
                return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
        record = record_of(tensor)
        return next((text for text, value in on_line + in_scope if record_of(value) is record), None)

    return [name(tensor) for tensor in tensors]


def name_written(place: Place | None, op: str) -> str | None:
    """What the statement at `place` writes to. Its frame is long gone, so only the source can tell."""
    if place is None:
        return None
    for node in ast.walk(_parse(place[0])):
        if not isinstance(node, ast.stmt | ast.Call) or not node.lineno <= place[1] <= (node.end_lineno or 0):
            continue
        match node:
            case ast.AugAssign(target=target) if not op.startswith("_foreach"):
                return ast.unparse(target)
            case ast.Assign(targets=[ast.Subscript(value=target)]) if op == "__setitem__":
                return ast.unparse(target)
            case ast.Call(func=ast.Attribute(value=target, attr=method)) if method == op:
                name = ast.unparse(target)
                return ast.unparse(node.args[0]) if name in ("torch", "F") and node.args else name
    return None


def _parse(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _expressions(tree: ast.AST, line: int) -> Iterator[ast.expr]:
    """The names, attributes and items in the statement on `line`, longest first."""
    for statement in ast.walk(tree):
        if isinstance(statement, ast.stmt) and statement.lineno <= line <= (statement.end_lineno or 0):
            parts = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr)]
            for node in itertools.chain.from_iterable(map(ast.walk, parts)):
                if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
                    yield node


def _look_up(node: ast.expr, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return scope.get(node.id, _MISSING)
    if isinstance(node, ast.Attribute):
        members = getattr(_look_up(node.value, scope), "__dict__", {})
        tables = [members, *(members.get(table, {}) for table in ("_parameters", "_buffers", "_modules"))]
        return next((table[node.attr] for table in tables if node.attr in table), _MISSING)
    if isinstance(node, ast.Subscript):
        container, key = _look_up(node.value, scope), _look_up(node.slice, scope)
        if type(container) is dict and type(key) in (int, str):
            return container.get(key, _MISSING)
        if type(container) in (list, tuple) and type(key) is int and -len(container) <= key < len(container):
            return container[key]
    return _MISSING


def _contents(text: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    kind = type(value)
    if issubclass(kind, Tensor):
        yield text, value
    elif depth > 8:
        return
    elif issubclass(kind, torch.nn.Module):
        members = vars(value)
        for table in ("_parameters", "_buffers", "_modules"):
            for key, item in members.get(table, {}).items():
                yield from _contents(f"{text}[{key}]" if key.isdigit() else f"{text}.{key}", item, depth + 1)
        for key, item in members.items():
            if key[0] != "_":
                yield from _contents(f"{text}.{key}", item, depth + 4)
    elif kind in (list, tuple, dict):
        for key, item in itertools.islice(value.items() if kind is dict else enumerate(value), 16):
            if type(key) in (int, str):
                yield from _contents(f"{text}[{key!r}]", item, depth + 3)


def _arguments(tree: ast.AST, frame: FrameType, call: Any) -> Iterator[tuple[str, Tensor]]:
    """Pair the failed call's arguments with their source. Python 3.10 does not record columns."""
    positions: Any = getattr(frame.f_code, "co_positions", tuple)()
    span = next(itertools.islice(positions, frame.f_lasti // 2, None), None)
    for node in ast.walk(tree):
        if not isinstance(node, ast.expr | ast.AugAssign):
            continue
        if (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset) != span:
            continue
        parts: list[ast.expr] = []
        if isinstance(node, ast.BinOp) and not call.name.startswith("__r"):
            parts = [node.left, node.right]
        elif isinstance(node, ast.Compare) and len(node.ops) == 1:
            parts = [node.left, *node.comparators]
        elif isinstance(node, ast.AugAssign) and call.name != "__setitem__":
            parts = [node.target, node.value]
        elif isinstance(node, ast.Subscript):
            parts = [node.value, node.slice]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == call.name:
            parts = [node.func.value, *node.args] if len(call.args) == len(node.args) + 1 else node.args
            for keyword in node.keywords:
                yield from _pair(keyword.value, call.kwargs.get(keyword.arg))
        if not any(isinstance(part, ast.Starred) for part in parts):
            for part, value in zip(parts, call.args, strict=False):
                yield from _pair(part, value)


def _pair(node: ast.expr, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield ast.unparse(node), value
    elif isinstance(node, ast.List | ast.Tuple) and isinstance(value, list | tuple) and len(node.elts) == len(value):
        for part, item in zip(node.elts, value, strict=True):
            yield from _pair(part, item)
