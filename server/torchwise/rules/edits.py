"""Builds fixes out of small edits, so that comments and layout survive."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from torchwise.engine.place import Place
from torchwise.project.bindings import dotted_name, names_written
from torchwise.project.module import FunctionNode
from torchwise.rules.finding import Edit, Fix
from torchwise.source.span import Span

Edits = list[Edit]
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)
_SYMBOLS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
}  # fmt: skip


def fix(title: str, edits: Iterable[Edit] | None, safe: bool) -> Fix | None:
    listed = tuple(edits or ())
    return Fix(title, listed, safe) if listed else None


def start(place: Place) -> Span:
    span = place.span
    return span._replace(end_line=span.line, end_column=span.column)


def end(place: Place) -> Span:
    span = place.span
    return span._replace(line=span.end_line, column=span.end_column)


def between(first: Span, second: Span) -> Span:
    return Span(first.path, first.end_line, first.end_column, second.line, second.column)


def replace(place: Place, text: str) -> Edits:
    return [Edit(place.span, text)]


def wrap(place: Place, before: str, after: str) -> Edits:
    return [Edit(start(place), before), Edit(end(place), after)]


def suffix(place: Place | None, text: str) -> Edits | None:
    """Add `.method()` to an expression that is read."""
    if place is None or not isinstance(place.node, ast.expr) or isinstance(getattr(place.node, "ctx", None), ast.Store):
        return None
    return [Edit(end(place), text)] if isinstance(place.node, _ATOMS) else wrap(place, "(", f"){text}")


def rename(place: Place, name: str) -> Edits | None:
    """Change the last name in an attribute, or in the function of a call."""
    node = place.node.func if isinstance(place.node, ast.Call) else place.node
    if not isinstance(node, ast.Attribute):
        return None
    last = end(place.to(node))
    return [Edit(last._replace(column=last.column - len(node.attr)), name)]


def argument(call: Place, position: int | None, name: str) -> Place | None:
    node = call.node
    if not isinstance(node, ast.Call):
        return None
    if position is not None and position < len(node.args):
        is_certain = not any(isinstance(earlier, ast.Starred) for earlier in node.args[: position + 1])
        return call.to(node.args[position]) if is_certain else None
    return next((call.to(keyword.value) for keyword in node.keywords if keyword.arg == name), None)


def set_keyword(call: Place, name: str, text: str) -> Edits | None:
    node, existing = call.node, argument(call, None, name)
    if existing is not None:
        return replace(existing, text)
    if not isinstance(node, ast.Call) or any(keyword.arg is None for keyword in node.keywords):
        return None
    closing = end(call)._replace(column=end(call).column - 1, end_column=end(call).column - 1)
    given = sorted((call.to(item) for item in (*node.args, *node.keywords)), key=lambda place: end(place)[1:])
    if not given:
        return [Edit(closing, f"{name}={text}")]
    if end(given[-1]) == end(call):  # a lone generator shares the call's parentheses
        return None
    tail = call.file.text(between(end(given[-1]), closing))
    if ")" not in tail:
        return [Edit(end(given[-1]), f", {name}={text}")]
    return None if "#" in tail else [Edit(closing, f"{'' if tail.rstrip().endswith(',') else ','} {name}={text}")]


def out_of_place(place: Place) -> Edits | None:
    """`a += b` as `a = a + b`, `a.add_(b)` as `a = a.add(b)`, and `inplace=True` as `False`."""
    node = place.node
    if isinstance(node, ast.AugAssign) and dotted_name(node.target) and type(node.op) in _SYMBOLS:
        target, value, symbol = place.to(node.target), place.to(node.value), _SYMBOLS[type(node.op)]
        gap = between(end(target), start(value))
        text = place.file.text(gap)
        is_tight = isinstance(node.value, (*_ATOMS, ast.Constant)) or (
            symbol in "+-"
            and isinstance(node.value, ast.BinOp)
            and isinstance(node.value.op, ast.Mult | ast.Div | ast.MatMult | ast.Pow)
        )
        is_enclosed = "(" in text
        opening, closing = ("", "") if is_tight or is_enclosed else ("(", ")")
        changed = text.replace(f"{symbol}=", f"= {target.text} {symbol}", 1)
        return [Edit(gap, changed + opening), *([Edit(end(value), closing)] if closing else [])]
    flag = argument(place, None, "inplace")
    if flag is not None:
        return replace(flag, "False")
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr.endswith("_"):
        renamed, receiver = rename(place, node.func.attr[:-1]), dotted_name(node.func.value)
        if not place.is_discarded:
            return renamed
        return (
            [Edit(start(place), f"{receiver} = "), *renamed]
            if renamed and receiver and receiver.partition(".")[0] not in place.file.bindings.imported
            else None
        )
    return None


def indentation(statement: Place) -> str | None:
    """`None` if the statement does not start its line."""
    span = statement.span
    before = statement.file.document.lines[span.line - 1][: span.column]
    return None if before.strip() else before


def insert_before(statement: Place, line: str) -> Edits | None:
    indent = indentation(statement)
    return None if indent is None else [Edit(start(statement), f"{line}\n{indent}")]


def indent_step(statement: Place) -> str:
    """One more level, in the style of the statement's own line or else of the file's first block."""
    own = indentation(statement)
    lines = [own] if own else (line for line in statement.file.document.lines if line[:1] in " \t" and line.strip())
    return "\t" if next(iter(lines), "").startswith("\t") else "    "


def enclose(statement: Place, header: str) -> Edits | None:
    """Put a simple statement under a `with` header."""
    indent, span = indentation(statement), statement.span
    if indent is None or (span.line != span.end_line and ('"""' in statement.text or "'''" in statement.text)):
        return None
    step = indent_step(statement)
    later = [Edit(Span(span.path, line, 0, line, 0), step) for line in range(span.line + 1, span.end_line + 1)]
    return [Edit(start(statement), f"{header}\n{indent}{step}"), *later]


def function_around(place: Place) -> Place | None:
    outer = place.parent
    while outer is not None and not isinstance(outer.node, FunctionNode | ast.Lambda):
        outer = outer.parent
    return outer


def is_bound_at(name: str, place: Place) -> bool:
    """Whether a variable surely has a value where an expression is."""
    function, statement = function_around(place), place.statement
    while True:
        outer = statement.parent
        blocks = (
            [place.file.tree.body] if outer is None else [getattr(outer.node, part, []) for part in ("body", "orelse")]
        )
        body = next((block for block in blocks if isinstance(block, list) and statement.node in block), [])
        earlier = [node for node in body if node.lineno < statement.span.line]
        if any(isinstance(node, ast.Assign | ast.AnnAssign) and name in _assigned(node) for node in earlier):
            return True
        if outer is None or (function is not None and outer.node is function.node):
            break
        if isinstance(outer.node, ast.For) and name in _names_in(outer.node.target):
            return True
        statement = outer
    if function is None or not isinstance(function.node, FunctionNode):
        return False
    if any(isinstance(node, ast.arg) and node.arg == name for node in ast.walk(function.node.args)):
        return True
    is_local = any(name in names_written(node) for node in function.node.body)
    return not is_local and any(isinstance(node, ast.Assign) for node in place.file.bindings.slice(name))


def _assigned(node: ast.Assign | ast.AnnAssign) -> set[str]:
    return {
        name
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        for name in _names_in(target)
    }


def _names_in(target: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def spelling(place: Place, module: str) -> str | None:
    """How the file's top level spells `torch`, `torch.nn` or `copy`."""
    package, _, last = module.rpartition(".")
    for node in place.file.tree.body:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            full = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            if full == module or (isinstance(node, ast.Import) and not alias.asname and full.startswith(f"{module}.")):
                return alias.asname or (alias.name if full == module else module)
    outer = spelling(place, package) if package else None
    return outer and f"{outer}.{last}"
