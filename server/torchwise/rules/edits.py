"""Builds fixes out of small edits, so that comments and layout survive."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from torchwise.engine.place import Place
from torchwise.project.bindings import dotted_name
from torchwise.rules import syntax
from torchwise.rules.finding import Edit, Fix
from torchwise.source.span import Span

Edits = list[Edit]
ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)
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
    return [Edit(end(place), text)] if isinstance(place.node, ATOMS) else wrap(place, "(", f"){text}")


def rename(place: Place, name: str) -> Edits | None:
    """Change the last name in an attribute, or in the function of a call."""
    node = place.node.func if isinstance(place.node, ast.Call) else place.node
    if not isinstance(node, ast.Attribute):
        return None
    last = end(place.to(node))
    return [Edit(last._replace(column=last.column - len(node.attr)), name)]


def set_keyword(call: Place, name: str, text: str) -> Edits | None:
    node, existing = call.node, syntax.argument(call, None, name)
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


def as_tensor_like(array: Place, like: Place | None) -> Fix | None:
    """Not safe: the values take the other's dtype."""
    if like is None or not dotted_name(like.node):
        return None
    return fix("Make a tensor of the array", wrap(array, f"{like.text}.new_tensor(", ")"), safe=False)


def as_container(value: Place, wrapper: str) -> Fix | None:
    """Turn a list, tuple or dict into the `torch.nn` container that registers its items."""
    is_bare = isinstance(value.node, ast.Tuple) and not value.text.startswith("(")
    if value.text in ("[]", "{}", "list()", "dict()"):
        changes = replace(value, f"{wrapper}()")
    else:
        changes = wrap(value, f"{wrapper}({'[' * is_bare}", f"{']' * is_bare})")
    return fix(f"Keep them in `{wrapper}`", changes, safe=False)


def out_of_place(place: Place) -> Edits | None:
    """`a += b` as `a = a + b`, `a.add_(b)` as `a = a.add(b)`, and `inplace=True` as `False`."""
    node = place.node
    if isinstance(node, ast.AugAssign) and dotted_name(node.target) and type(node.op) in _SYMBOLS:
        target, value, symbol = place.to(node.target), place.to(node.value), _SYMBOLS[type(node.op)]
        gap = between(end(target), start(value))
        text = place.file.text(gap)
        is_tight = isinstance(node.value, (*ATOMS, ast.Constant)) or (
            symbol in "+-"
            and isinstance(node.value, ast.BinOp)
            and isinstance(node.value.op, ast.Mult | ast.Div | ast.MatMult | ast.Pow)
        )
        is_enclosed = "(" in text
        opening, closing = ("", "") if is_tight or is_enclosed else ("(", ")")
        changed = text.replace(f"{symbol}=", f"= {target.text} {symbol}", 1)
        return [Edit(gap, changed + opening), *([Edit(end(value), closing)] if closing else [])]
    flag = syntax.argument(place, None, "inplace")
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


def rename_keyword(written: Place, name: str) -> Edits:
    assert isinstance(written.node, ast.keyword)
    first = start(written)
    return [Edit(first._replace(end_column=first.column + len(written.node.arg or "")), name)]


def remove_argument(call: Place, argument: Place) -> Edits | None:
    """Take out an argument with the comma before it, unless a comment or a parenthesis stands between."""
    assert isinstance(call.node, ast.Call)
    given = sorted((call.to(node) for node in (*call.node.args, *call.node.keywords)), key=lambda at: at.span[1:])
    position = given.index(argument)
    if position:
        span = between(end(given[position - 1]), end(argument))
        gap = between(end(given[position - 1]), start(argument))
        return [Edit(span, "")] if call.file.text(gap).strip() == "," else None
    return replace(argument, "") if len(given) == 1 and not call.text[:-1].rstrip().endswith(",") else None


def rename_method(method: Place, name: str) -> list[Edit]:
    """Rename a definition, and the calls of the same name inside it, such as the one through `super()`."""
    old, span = getattr(method.node, "name", ""), method.span
    column = method.file.document.line_text(span.line).index(old, span.column + len("def"))
    changes = [Edit(span._replace(column=column, end_line=span.line, end_column=column + len(old)), name)]
    inner = [node for node in ast.walk(method.node) if isinstance(node, ast.Attribute) and node.attr == old]
    return changes + [edit for node in inner for edit in rename(method.to(node), name) or ()]


def store_as_call(target: Place, method: str) -> Fix | None:
    """`model.train(False)` for `model.training = False`."""
    value = target.assigned
    if value is None or not isinstance(target.node, ast.Attribute):
        return None
    text = f"{target.to(target.node.value).text}.{method}({value.text})"
    return fix(f"Call `{method}()`", replace(target.statement, text), safe=False)
