"""Recognises an evaluation in training mode of a model whose class is not known."""

from __future__ import annotations

import ast
import re
from pathlib import Path

from torchwise.engine.events import Called
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.library import process
from torchwise.project import reads
from torchwise.project.bindings import dotted_name
from torchwise.project.project import Project
from torchwise.rules import syntax
from torchwise.rules.rule import Judge
from torchwise.rules.training.timeline import Kind, new_act, timeline_of

_EVALUATES = re.compile(r"(?i)(?<![a-z])(?:val|valid\w*|dev|test|eval\w*)(?![a-z])")
_NAME = re.compile(r"(?i)_?(?:(?:val|dev|test)(?![a-z])|valid|eval|predict|infer)")
_MAY_SWITCH_UNSEEN = re.compile(r"(?<!def )\b\w*(?:eval(?!uat)|mode(?!l))\w*\(|\.training = ")
_LEARNS = re.compile(r"\.backward\(|\.step\(|optim|\.train\(|\bgrad\(|\bassert\b")
_LEAVES_TRAINING = re.compile(r"\.eval\b|\.train\(\s*[^\s)]|\.training = ")
_MAY_SWITCH = r"\b(\w*(?:eval|mode(?!l))\w*)\([^()]*\b{}\b"
_DEPENDS_ON_MODE = r"\.(?:Dropout|BatchNorm)(?:\dd)?\("


def is_left_training(event: Called, judge: Judge) -> bool:
    """Whether this evaluates a model that was put in training mode, and has not been taken out."""
    it, at = judge.it, event.call.at
    name = dotted_name(getattr(at.node, "func", at.node))
    if name is None or at.file is not it.file or not event.call.values() or not _is_evaluation(at, it):
        return False
    is_left = _is_never_switched(name, it) or _was_just_trained(event, judge)
    return is_left and it.reads.ask(reads.project_matches, _DEPENDS_ON_MODE)


def _is_evaluation(at: Place, it: Interpreter) -> bool:
    """By the name of its function or of its loop's data."""
    is_grad_off = process.grad_mode(it) is False
    if not is_grad_off and not it.frame.loops:
        return False
    loop = it.loops[-1].node if it.frame.loops else None
    if loop is not None and (not isinstance(loop, ast.For) or ".backward(" in at.to(loop).text):
        return False
    function = syntax.function_around(at)
    title = getattr(function and function.node, "name", "")
    is_named_so = bool(function and _NAME.match(title) and not _LEARNS.search(function.text))
    if not is_grad_off:  # held-out data may then be trained on, as in a search for an architecture
        return is_named_so
    return is_named_so or (loop is not None and _EVALUATES.search(f"{at.to(loop.iter).code} {title}") is not None)


def _is_never_switched(name: str, it: Interpreter) -> bool:
    ask, path = it.reads.ask, it.file.path
    is_trained = ask(reads.file_matches, path, rf"(?<![\w.]){re.escape(name)}\.train\(\)")
    return is_trained and not ask(_may_leave_training, path, name.removeprefix("self."))


def _was_just_trained(event: Called, judge: Judge) -> bool:
    """Whether this very run has called its `train()` and taken a step, and has changed no mode since."""
    timeline, run = timeline_of(judge), new_act(judge, Kind.RUN, event.callee, event.call)
    last = timeline.previous(run, Kind.TRAIN, Kind.EVAL)
    if last is None or last.kind is not Kind.TRAIN or last.subject is not event.callee or last.call.values():
        return False
    since = timeline.between(last, run, Kind.STEP, Kind.UNSEEN)
    if judge.it.is_exhausted or any(act.kind is Kind.UNSEEN and act.reaches(event.callee) for act in since):
        return False
    texts = (Place(frame.file, frame.function.node).text for frame in judge.it.frames if frame.function)
    return any(act.kind is Kind.STEP for act in since) and not any(map(_MAY_SWITCH_UNSEEN.search, texts))


def _may_leave_training(project: Project, path: Path, model: str) -> bool:
    """Whether a file switches any mode, or gives the model to another file's function that is named as doing so."""
    text = project.index.text(path)
    helpers = re.findall(_MAY_SWITCH.format(re.escape(model)), text)
    return bool(_LEAVES_TRAINING.search(text)) or any(f"def {helper}(" not in text for helper in helpers)
