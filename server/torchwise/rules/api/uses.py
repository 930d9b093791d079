"""Finds which of torch's names an event is about."""

from __future__ import annotations

import ast

from torchwise.engine.events import AttributeRead, Called
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.modules import External
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.api.spelling import written_name
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.rules import syntax
from torchwise.rules.surroundings import as_module

_CELL_MARKER = r"(?m)^[ \t]*#[ \t]*(?:%%|In\[|<codecell>)"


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
        return None if is_overridable or api.rpartition(".")[2] != syntax.last_name(at) else api
    return written_name(it, at.to(at.node.func))


def is_displayed(it: Interpreter, at: Place) -> bool:
    """Whether an expression stands at the top level of a notebook or of a script in cells, to be looked at."""
    if at.statement.parent is not None:
        return False
    cell, _ = at.file.document.locate(at.span.line)
    return cell is not None or it.reads.ask(reads.file_matches, at.file.path, _CELL_MARKER)
