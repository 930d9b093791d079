"""Lowers a rule's report to what the path that led to it can promise."""

from __future__ import annotations

import ast
import re

from torchwise.engine.functions import Frame, parameters
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.library.nn.members import SETTLED
from torchwise.library.tensor import Tensor
from torchwise.rules.rule import ERROR, INFORMATION, WARNING, Report, Rule
from torchwise.rules.surroundings import method_name
from torchwise.rules.wording import callee

MAX_FOREIGN_CALLS = 3
DEVICE_FAMILY = "TW1"
"""The items of a container differ in size and kind, but hardly ever in device."""
_SHAPE_FAMILY = "TW4"
"""Functions branch on what kind of input they get, so an input need not fit every branch."""
_ABOUT_KINDS = frozenset({"method-of-tensors", "missing-member", "tuple-used-as-tensor", "generator-as-list"})
_TESTS_RANK = re.compile(r"(?:\bif|\w =) .*(?:\.dim\(\)|\.ndim\b|len\([\w.]+\.(?:shape|size\(\))\))")
_KEEPS_ARGUMENTS = re.compile(r"(?:torch\.(?!.*vmap)|jit\.|(?:\w+\.)?(?:staticmethod|abstractmethod|override)$)")


def temper(it: Interpreter, rule: Rule, report: Report) -> bool:
    """Sets the severity and adds the calls that led here. False if the report is to be dropped."""
    caught = it.contexts.get("caught") if report.raises else None
    if caught == "expected" or (it.is_guessing and not rule.code.startswith(DEVICE_FAMILY)):
        return False
    if (rule.code.startswith(_SHAPE_FAMILY) or rule.name in _ABOUT_KINDS) and it.is_sifting:
        return False
    is_about_devices = rule.code.startswith(DEVICE_FAMILY)
    if report.severity is WARNING and is_about_devices and (_only_passes_through(it, report) or _exports_itself(it)):
        report.severity = INFORMATION
    if report.severity is ERROR and (caught or it.entry is not None or it.splits or it.is_dispatching):
        report.severity = WARNING
    if (caught and _is_shown_to_fail(it, report)) or (rule.code.startswith(_SHAPE_FAMILY) and _may_be_unmeant(it)):
        report.severity = INFORMATION
    if rule.code.startswith((DEVICE_FAMILY, _SHAPE_FAMILY)) and any(map(_got_tensors_through_decorator, it.frames)):
        report.severity = INFORMATION
    if _is_deep_in_other_files(it):
        is_unrelated = all(place.file is not it.file for place in _places(report))
        report.severity = max(report.severity, INFORMATION if is_unrelated else WARNING, key=lambda level: level.rank)
    if report.severity is WARNING and _lies_elsewhere(it, report):
        report.severity = INFORMATION
    if report.severity is WARNING and not is_about_devices and _is_behind_an_option(it, report):
        report.severity = INFORMATION
    called = [frame.called_at for frame in it.frames if frame.called_at and isinstance(frame.called_at.node, ast.Call)]
    reached = ((place, f"Reached through {callee(place, 'this call')}") for place in called[:-3:-1])
    report.notes = [*report.notes, *reached]
    return True


def _is_shown_to_fail(it: Interpreter, report: Report) -> bool:
    """Whether it is the one statement of a top-level `try` that prints the error, as in a lesson."""
    around = report.at.statement.parent
    if it.frame.function or around is None or not isinstance(around.node, ast.Try) or len(around.node.body) > 1:
        return False
    return all(
        handler.name
        and len(handler.body) == 1
        and re.match(rf"print\(.*\b{handler.name}\b", ast.unparse(handler.body[0]))
        for handler in around.node.handlers
    )


def _may_be_unmeant(it: Interpreter) -> bool:
    """A called function's branch may be for other inputs, and an unknown option may not be meant for this one."""
    return it.is_assuming if it.splits else it.is_dispatching or _is_past_other_rank(it)


def _is_past_other_rank(it: Interpreter) -> bool:
    """Whether a called function may have returned already, from a branch for inputs of this rank."""
    called = (frame for frame in it.frames[2:] if frame.returns.arrivals)
    return any(frame.function and _TESTS_RANK.search(Place(frame.file, frame.function.node).text) for frame in called)


def _got_tensors_through_decorator(frame: Frame) -> bool:
    """A decorator that we cannot follow may batch, cast or move the arguments."""
    function = frame.function
    if not function or "opaque" not in function.contexts or not frame.called_at:
        return False
    decorators = map(ast.unparse, getattr(function.node, "decorator_list", ()))
    if not isinstance(frame.called_at.node, ast.Call) or all(map(_KEEPS_ARGUMENTS.match, decorators)):
        return False
    return any(isinstance(frame.scope.fields.get(name.arg), Tensor) for name, _ in parameters(function.node.args))


def _is_behind_an_option(it: Interpreter, report: Report) -> bool:
    """Whether it is in another file's code, which gets there only in a case that this caller may never ask for."""
    return report.at.file is not it.file and any(frame.branches for frame in it.frames if frame.file is not it.file)


def _only_passes_through(it: Interpreter, report: Report) -> bool:
    """Whether this file, which is no model's, only hands its tensors to the code that makes and meets the stray one."""
    return SETTLED not in it.memo and it.file not in (report.at.file, (report.cause or report.at).file)


def _exports_itself(it: Interpreter) -> bool:
    """A model whose method makes samples for ONNX is exported from the CPU."""
    return SETTLED in it.memo and it.entry is not None and "onnx.export(" in Place(it.file, it.entry).text


def _is_deep_in_other_files(it: Interpreter) -> bool:
    """A framework's inner workings rest on more of Python than we follow."""
    foreign = (frame.file is not it.file and method_name(frame) != "forward" for frame in it.frames)
    return it.frame.file is not it.file and sum(foreign) > MAX_FOREIGN_CALLS


def _places(report: Report) -> list[Place]:
    return [place for place in (report.at, report.cause, *(place for place, _ in report.notes)) if place]


def _lies_elsewhere(it: Interpreter, report: Report) -> bool:
    """Whether all of it lies in one other file, whose own analysis is then the better judge."""
    return report.at.file is not it.file and all(place.file is report.at.file for place in _places(report))
