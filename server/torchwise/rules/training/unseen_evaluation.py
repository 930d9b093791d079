"""Recognises, from its file alone, an evaluation in training mode of a model whose class is not known."""

from __future__ import annotations

import ast
import re
from pathlib import Path

from torchwise.engine.events import Called
from torchwise.engine.interpreter import Interpreter
from torchwise.library import process
from torchwise.project import reads
from torchwise.project.bindings import dotted_name
from torchwise.project.project import Project
from torchwise.rules import syntax

_EVALUATES = re.compile(r"(?i)(?<![a-z])(?:val|valid\w*|dev|test|eval\w*)(?![a-z])")
_LEARNS = re.compile(r"\.backward\(|\.step\(|optim|\.train\(|\bgrad\(|\bassert\b")
_LEAVES_TRAINING = re.compile(r"\.eval\b|\.train\(\s*[^\s)]|\.training = ")
_MAY_SWITCH = r"\b(\w*(?:eval|mode(?!l))\w*)\([^()]*\b{}\b"
_DEPENDS_ON_MODE = r"\.(?:Dropout|BatchNorm)(?:\dd)?\("


def is_never_switched(event: Called, it: Interpreter) -> bool:
    """Whether a loop over held-out data runs a model that its file puts in training mode, and never takes out."""
    at = event.call.at
    name = dotted_name(getattr(at.node, "func", at.node))
    if name is None or at.file is not it.file or not it.frame.loops:
        return False
    loop = it.loops[-1].node
    if not isinstance(loop, ast.For) or ".backward(" in at.to(loop).text or not event.call.values():
        return False
    function = syntax.function_around(at)
    title = getattr(function and function.node, "name", "")
    if process.grad_mode(it) is False:
        is_evaluation = bool(_EVALUATES.search(f"{at.to(loop.iter).code} {title}"))
    else:  # held-out data may then be trained on, as in a search for an architecture
        is_evaluation = bool(function and _EVALUATES.match(title) and not _LEARNS.search(function.text))
    if not is_evaluation:
        return False
    ask, path = it.reads.ask, at.file.path
    return (
        ask(reads.file_matches, path, rf"(?<![\w.]){re.escape(name)}\.train\(\)")
        and not ask(_may_leave_training, path, name.removeprefix("self."))
        and ask(reads.project_matches, _DEPENDS_ON_MODE)
    )


def _may_leave_training(project: Project, path: Path, model: str) -> bool:
    """Whether a file switches any mode, or gives the model to another file's function that is named as doing so."""
    text = project.index.text(path)
    helpers = re.findall(_MAY_SWITCH.format(re.escape(model)), text)
    return bool(_LEAVES_TRAINING.search(text)) or any(f"def {helper}(" not in text for helper in helpers)
