"""Finds which of torch's names an event is about, and edits them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead, Called
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.modules import External
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.api.spelling import written_name
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.rules import edits
from torchwise.rules.finding import Edit
from torchwise.rules.module.surroundings import as_module, block_of

_CELL_MARKER = r"(?m)^[ \t]*#[ \t]*(?:%%|In\[|<codecell>)"


def last_name(call: Place) -> str:
    function = getattr(call.node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def read_name(it: Interpreter, event: AttributeRead) -> str | None:
    """The full name of an attribute of a tensor or of a library's module."""
    if event.at.file is not it.file:
        return None
    if isinstance(event.owner, Tensor):
        return f"torch.Tensor.{event.name}"
    return written_name(it, event.at) if isinstance(event.owner, External) else None


def may_be_lookalike(it: Interpreter, owner: Value) -> bool:
    """Whether it counts as a tensor only for how it is used, as a lazy matrix or a distribution might."""
    return isinstance(owner, Tensor) and it.is_assuming and owner.facts.dtype is None and owner.shape.rank is None


def called_name(it: Interpreter, event: Called) -> str | None:
    """The full name of the function, class or method that a call in the analysed file uses."""
    at = event.call.at
    if at.file is not it.file or not isinstance(at.node, ast.Call):
        return None
    api = event.callee.api or it.apis.get(at.node.func)
    if api is None:
        return None
    receiver = getattr(event.callee, "receiver", None)
    if api.startswith("torch.Tensor.") or as_module(receiver):
        is_overridable = (module := as_module(receiver)) is not None and module.cls.is_opaque
        return None if is_overridable or api.rpartition(".")[2] != last_name(at) else api
    return written_name(it, at.to(at.node.func))


def keyword(call: Place, name: str) -> Place | None:
    return next((call.to(node) for node in getattr(call.node, "keywords", ()) if node.arg == name), None)


def rename_keyword(written: Place, name: str) -> edits.Edits:
    assert isinstance(written.node, ast.keyword)
    first = edits.start(written)
    return [Edit(first._replace(end_column=first.column + len(written.node.arg or "")), name)]


def remove_argument(call: Place, argument: Place) -> edits.Edits | None:
    """Take out an argument with the comma before it, unless a comment or a parenthesis stands between."""
    assert isinstance(call.node, ast.Call)
    given = sorted((call.to(node) for node in (*call.node.args, *call.node.keywords)), key=lambda at: at.span[1:])
    position = given.index(argument)
    if position:
        span = edits.between(edits.end(given[position - 1]), edits.end(argument))
        gap = edits.between(edits.end(given[position - 1]), edits.start(argument))
        return [Edit(span, "")] if call.file.text(gap).strip() == "," else None
    return edits.replace(argument, "") if len(given) == 1 and not call.text[:-1].rstrip().endswith(",") else None


def later_uses(at: Place, name: str) -> Iterator[Place]:
    """Each mention of a variable in the statements that follow in the same block, in order."""
    block = block_of(at.statement)
    for statement in block[block.index(at.statement.node) + 1 :] if at.statement.node in block else ():
        found = [node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id == name]
        found.sort(key=lambda node: (isinstance(node.ctx, ast.Store), node.lineno, node.col_offset))
        yield from map(at.to, found)


def is_displayed(it: Interpreter, at: Place) -> bool:
    """Whether an expression stands at the top level of a notebook or of a script in cells, to be looked at."""
    if at.statement.parent is not None:
        return False
    cell, _ = at.file.document.locate(at.span.line)
    return cell is not None or it.reads.ask(reads.file_matches, at.file.path, _CELL_MARKER)
