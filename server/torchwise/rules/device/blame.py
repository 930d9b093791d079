"""What the device rules share: judging a meeting, describing a device, and finding words for one in a fix."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from torchwise.engine.place import Place
from torchwise.library.events import DevicesMeet
from torchwise.library.facts.device import REPLICA, Device, How, Origin
from torchwise.library.ops.op import Op, Operand
from torchwise.project.bindings import dotted_name, root_name
from torchwise.rules import edits
from torchwise.rules.finding import Fix
from torchwise.rules.rule import AGREED, ERROR, WARNING, Judge, Note, Report
from torchwise.rules.wording import operand_name, sentence

ON_HOST = "on host"
"""Evidence that an argument is on the CPU, or is a batch that the function moves itself."""


def device(operand: Operand) -> Device:
    return operand.tensor.facts.device


def host_origin(event: DevicesMeet, judge: Judge, *kinds: How) -> Origin | None:
    """How the CPU operand came about, if in one of these ways, and if the code has not checked its devices."""
    stray, it = device(event.stray), judge.it
    if device(event.other).follows and it.is_conditional and "device tested" in it.state.fields:
        return None
    return stray.origin if stray.is_cpu and stray.how in kinds else None


def where(other: Device) -> str:
    return f"follows {other.leader}" if other.follows else f"is on {other}"


def origin_note(name: str, origin: Origin | None, placement: Device) -> Note:
    if origin is None:
        return None, ""
    if origin.how is How.PLACED:
        return origin.at, f"{sentence(name)} gets its device here"
    if origin.how is How.WEIGHTS and placement.follows:
        return origin.at, "This module can be moved to any device"
    if origin.how is How.ARGUMENT:
        return origin.at, f"{sentence(placement.leader or name)} can be on any device"
    return origin.at, f"{sentence(name)} is made on the CPU here"


def _contrast(name: str, other: Device) -> str:
    """How a message goes on after saying where the stray operand is."""
    if not other.follows:
        return f", but {name} is on {other}."
    if name == other.leader:
        return f". This fails when {name} is on a GPU."
    state = "are on" if other.how is How.WEIGHTS else "is" if other.how is How.PLACED else "is on"
    return f", but {name} follows {other.leader}. This fails when {other.leader} {state} a GPU."


def mismatch(event: DevicesMeet, why: str, notes: Sequence[Note], fixes: Sequence[Fix | None], cause: Place) -> Report:
    op, stray, other = event.op, device(event.stray), device(event.other)
    other_name = operand_name(op, event.other)
    message = f"{sentence(operand_name(op, event.stray))} is on {stray} ({why}){_contrast(other_name, other)}"
    is_argument = other.how is How.ARGUMENT and not other.is_chosen
    unless = [(ON_HOST, other.origin.at)] if other.origin and is_argument else []
    _, gpus = op.it.contexts.get("replica", (None, None))
    is_certain = not other.follows and (other.index != REPLICA or stray.is_cpu or bool(gpus))
    notes = [*notes, origin_note(other_name, other.origin, other)]
    return Report(
        ERROR if is_certain else WARNING, message, op.at, notes, fixes, cause, doubt=(AGREED, op.at), unless=unless
    )


def usable(place: Place | None, at: Place) -> str | None:
    """The text of a name or attribute, if it means the same where `at` is."""
    name = place and dotted_name(place.node)
    if place is None or not name or place.file is not at.file:
        return None
    root, scopes = root_name(place.node) or "", [edits.function_around(side) for side in (place, at)]
    if scopes[0] == scopes[1] or (root == "self" and scopes[1] and scopes[0] and _same_class(*scopes)):
        return name if edits.is_bound_at(root, at) else None
    is_global = all(scope is None or not _binds(scope, root) for scope in scopes)
    return name if is_global and edits.is_bound_at(root, at) else None


def _same_class(a: Place | None, b: Place | None) -> bool:
    if a is None or b is None or getattr(b.node, "name", "") == "__init__":
        return False
    return any(
        isinstance(node, ast.ClassDef) and a.node in node.body and b.node in node.body for node in a.file.tree.body
    )


def _binds(function: Place, name: str) -> bool:
    return any(
        (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in ast.walk(function.node)
    )


def _rebound_between(name: str, first: Place, second: Place) -> bool:
    scope = edits.function_around(first)
    lines = range(first.span.line, second.span.end_line + (0 if second.span.line > first.span.line else 1))
    nodes = ast.walk(scope.node if scope else first.file.tree)
    return any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) and node.lineno in lines
        for node in nodes
    )


def device_text(op: Op, other: Operand, at: Place) -> str | None:
    """An expression for the other operand's device that is valid at `at`."""
    placement, name = device(other), usable(other.source, at)
    origin, function = placement.origin, edits.function_around(at)
    if name and other.source and (at == op.at or not _rebound_between(name.partition(".")[0], at, other.source)):
        return f"{name}.device"
    if origin and origin.how is How.PLACED and placement.index != REPLICA:
        given = edits.argument(origin.at, None, "device") or (
            edits.argument(origin.at, 0, "") if ".to(" in origin.at.text else None
        )
        is_device = (
            given is not None
            and (given.text.endswith("device") or not placement.follows)
            and not _names_tensor(op, given)
        )
        if is_device and (text := usable(given, at)):
            return text
    if origin and isinstance(origin.at.node, ast.arg) and function and edits.function_around(origin.at) == function:
        leader = placement.leader.strip("`")
        if placement.is_chosen:
            return leader if leader.partition(".")[0] == origin.at.node.arg else None
        if _is_tensor_parameter(op, origin.at.node.arg, function):
            return f"{leader}.device"
    return _from_frame(op, placement, at, function)


def _names_tensor(op: Op, given: Place) -> bool:
    value = isinstance(given.node, ast.Name) and op.it.frame.scope.fields.get(given.node.id)
    return bool(value and hasattr(value.current(op.it), "facts"))


def _is_tensor_parameter(op: Op, name: str, function: Place) -> bool:
    frame = next((frame for frame in op.it.frames if frame.function and frame.function.node is function.node), None)
    value = frame and frame.scope.fields.get(name)
    return bool(value and hasattr(value.current(op.it), "facts"))


def _from_frame(op: Op, placement: Device, at: Place, function: Place | None) -> str | None:
    """A parameter of the function around `at` that holds a tensor on that device, or the module's weights."""
    if function is None or not isinstance(function.node, ast.FunctionDef) or function.node.name == "__init__":
        return None
    frame = next((frame for frame in op.it.frames if frame.function and frame.function.node is function.node), None)
    for parameter in function.node.args.args if frame else ():
        value = frame and frame.scope.fields.get(parameter.arg)
        facts = value and getattr(value.current(op.it), "facts", None)
        if facts and facts.device.same(placement) and not _rebound_between(parameter.arg, at, op.at):
            return f"{parameter.arg}.device"
    caller = next((frame for frame in reversed(op.it.frames) if frame.function), None)
    is_method = caller and caller.function and _same_class(Place(caller.file, caller.function.node), function)
    has_weights = op.layer is not None and op.at.text.startswith("self.") or placement.how is How.WEIGHTS
    return "next(self.parameters()).device" if is_method and has_weights and edits.is_bound_at("self", at) else None


def move_here(event: DevicesMeet) -> Fix | None:
    """Move the stray operand where it is used."""
    op, stray = event.op, event.stray
    text = device_text(op, event.other, op.at)
    if text is None and op.layer is not None and isinstance(op.at.node, ast.Call) and dotted_name(op.at.node.func):
        text = (
            f"next({dotted_name(op.at.node.func)}.parameters()).device"
            if event.other.name in ("weight", "bias")
            else None
        )
    is_written = op.is_in_place and stray is op.operands[0]
    if (
        text is None
        or is_written
        or stray.source is None
        or isinstance(stray.source.node, ast.Tuple | ast.List)
        or stray.name in ("tensors", "hx")
        and not _is_one(op, stray)
    ):
        return None
    return edits.fix(
        f"Move {operand_name(op, stray)} to `{text}`", edits.suffix(stray.source, f".to({text})"), safe=True
    )


def _is_one(op: Op, operand: Operand) -> bool:
    """Whether its source is the tensor itself, rather than a list that holds it."""
    return sum(other.source == operand.source for other in op.operands) == 1
