"""Recognises, from its file alone, an evaluation in training mode of a model whose class is not known."""

from __future__ import annotations

import ast
import re

from torchwise.engine.events import Called
from torchwise.engine.interpreter import Interpreter
from torchwise.library import process
from torchwise.project import reads
from torchwise.project.bindings import dotted_name
from torchwise.rules import syntax

_EVALUATES = re.compile(r"(?i)(?<![a-z])(?:val|valid\w*|dev|test|eval\w*)(?![a-z])")
_LEAVES_TRAINING = r"\.eval\b|\.train\(\s*[^\s)]|\b\w*(?:eval|mode)\w*\([^()]*\b(?:self\.)?{}\b"
_DEPENDS_ON_MODE = r"\.(?:Dropout|BatchNorm)(?:\dd)?\("


def is_never_switched(event: Called, it: Interpreter) -> bool:
    """Whether a loop over held-out data runs a model that its file puts in training mode, and never takes out."""
    at = event.call.at
    name = dotted_name(getattr(at.node, "func", at.node))
    if name is None or at.file is not it.file or not it.frame.loops or process.grad_mode(it) is not False:
        return False
    loop = it.loops[-1].node
    if not isinstance(loop, ast.For) or ".backward(" in at.to(loop).text or not event.call.values():
        return False
    function = syntax.function_around(at)
    if not _EVALUATES.search(f"{at.to(loop.iter).code} {getattr(function and function.node, 'name', '')}"):
        return False
    ask, path = it.reads.ask, at.file.path
    return (
        ask(reads.file_matches, path, rf"(?<![\w.]){re.escape(name)}\.train\(\)")
        and not ask(reads.file_matches, path, _LEAVES_TRAINING.format(re.escape(name.removeprefix("self."))))
        and ask(reads.project_matches, _DEPENDS_ON_MODE)
    )
