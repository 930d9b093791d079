"""Tries out one method on a stand-in for its object, to see where the values are that it stores.

Only the statements that lead to a store are run, and no call is followed.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.classes import Class
from torchwise.engine.dicts import Dict
from torchwise.engine.functions import Function, parameters
from torchwise.engine.heap import learned
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, Plain
from torchwise.engine.scopes import Scope
from torchwise.engine.sequences import List
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Unknown, Value
from torchwise.library.devices import DeviceValue
from torchwise.library.facts.device import UNKNOWN, Device, How
from torchwise.library.hints import Hint, hint, set_hint
from torchwise.library.nn import members
from torchwise.library.tensor import Tensor
from torchwise.library.unseen.parameters import parameter_value
from torchwise.project.bindings import dotted_name, local_names, walk
from torchwise.project.module import FunctionNode

_MOVE = re.compile(r"\.(?:to|cuda)\(|device")
_LEAVES_DEVICE = re.compile(r"\.(?:to|cuda|cpu|numpy|type|type_as)\(")


class Left(NamedTuple):
    device: Device
    kind: str = ""
    """`array`, `module`, `items` of a list, or nothing if it need not be any of them."""
    has_dimensions: bool = False


def described(it: Interpreter, value: Value) -> Iterator[Left]:
    """Nothing for what only stands in until there is a tensor."""
    value = value.current(it)
    if isinstance(value, Choice):
        for option in value.options():
            yield from described(it, option)
    elif isinstance(value, Tensor):
        placed = value.facts.device
        yield Left(UNKNOWN if placed.only_if or placed.rival else placed, "array", value.shape.has_dimensions)
    elif isinstance(value, Symbolic) and not hint(it, value).is_plain:
        known = hint(it, value)
        yield Left(known.device, "array" * known.is_array)
    elif members.is_module(value) and isinstance(value, Instance):
        device: Device = learned(value, members.MOVED_TO) or UNKNOWN
        is_kept = device.how is How.PLACED and not device.is_cpu and not _may_move_inputs(it, value)
        yield Left(device if is_kept else UNKNOWN, "module")
    elif isinstance(value, List | Dict) and value.length(it) == 0:
        return
    elif not isinstance(value, Plain):
        yield Left(UNKNOWN)


def _may_move_inputs(it: Interpreter, module: Instance) -> bool:
    forward = module.cls.lookup(it, "forward")
    if not isinstance(forward, Function):
        return False
    it.reads.unit(forward.file, forward.node.lineno)
    return _MOVE.search(Place(forward.file, forward.node).text) is not None


class _Member(Symbolic):
    """An attribute of the stand-in, which notes what is appended to it."""

    def __init__(self, name: str, at: Place, notes: dict[str, list[Left]]) -> None:
        super().__init__(f"self.{name}", at)
        self._name, self._notes = name, notes

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return Builtin(self._append) if name == "append" else super().attribute(it, name, at)

    def _append(self, it: Interpreter, call: Call) -> Value:
        items = (left._replace(kind="items" if left.kind == "array" else "") for left in described(it, call.arg(0)))
        self._notes.setdefault(self._name, []).extend(list(items) or [Left(UNKNOWN)])
        return NONE


class _Receiver(Symbolic):
    """Stands in for the object, so that neither its layers nor its methods run."""

    def __init__(self, owner: Instance) -> None:
        super().__init__("self", owner.at)
        self._owner = owner
        self.notes: dict[str, list[Left]] = {}

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        known: Value | None = self.fields.get(name)
        return known or it.remember((self, name), lambda: self._stand_in_for(it, name, at))

    def _stand_in_for(self, it: Interpreter, name: str, at: Place) -> Value:
        owner = self._owner
        real = owner.fields.get(name)
        if isinstance(real, Plain | DeviceValue) or (isinstance(real, Symbolic) and real.parent is not owner.stand_in):
            return real
        if real is None and owner.cls.lookup(it, name) is not None:
            return Unknown()
        if real is None and name == "device" and owner.stand_in is not None:
            return owner.stand_in.attribute(it, name, at)
        if isinstance(real, Instance) and members.is_module(real) and (weights := members.parameters(real)):
            device = weights[0].facts.device
            return Unknown() if device.is_cpu or device is UNKNOWN else _layer_on(device)
        member = _Member(name, at, self.notes)
        if isinstance(real, Tensor):
            return set_hint(it, member, Hint(UNKNOWN if real.facts.device.is_cpu else real.facts.device, is_array=True))
        return member

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        found = self.notes.setdefault(name, [])
        found += (left for left in described(it, value) if left.device is not UNKNOWN or not _is_from_itself(at))
        if not isinstance(value, List):
            self.fields.setdefault(name, self.attribute(it, name, at))
            it.heap.write(self, name, value)


def _is_from_itself(target: Place) -> bool:
    """Whether an attribute's new value is computed from its old one, and so stays where that was."""
    if isinstance(target.statement.node, ast.AugAssign):
        return True
    code = (target.assigned or target).code
    is_used = target.assigned is not None and re.search(rf"{re.escape(target.code)}\b", code)
    return bool(is_used) and not _LEAVES_DEVICE.search(code)


def _layer_on(device: Device) -> Value:
    def run(it: Interpreter, call: Call) -> Value:
        return set_hint(it, Symbolic("it", call.at).derive("op", call.at), Hint(device, is_array=True))

    return Builtin(run)


def left_by(
    it: Interpreter, owner: Instance, cls: Class, method: FunctionNode, names: frozenset[str]
) -> dict[str, list[Left]]:
    """What the method stores in those attributes, or appends to them."""
    file, given = cls.at.file, [parameter for parameter, _ in parameters(method.args)]
    if not given or given[0].arg != "self" or method.name in members.MOVE_METHODS:
        return {}
    it.reads.unit(file, method.lineno)
    receiver, scope, at = _Receiver(owner), Scope(cls.scope), Place(file, method, it.via_for(file))
    scope.fields.update({name: Unknown() for name in local_names(method)} | {"self": receiver})
    scope.fields.update({parameter.arg: parameter_value(it, at, parameter, owner) for parameter in given[1:]})
    it.try_out(file, scope, _leading_to(method, names & file.stored_attributes(method)))
    return receiver.notes


@lru_cache(maxsize=256)
def _leading_to(method: FunctionNode, attributes: frozenset[str]) -> tuple[ast.stmt, ...]:
    """The statements of its body that may change those attributes, or what they are computed from."""
    needed, kept = {f"self.{name}" for name in attributes}, []
    for statement, (used, changed) in zip(reversed(method.body), reversed(_names_by_statement(method)), strict=True):
        if not needed.isdisjoint(changed):
            kept.append(statement)
            needed |= used
    return tuple(reversed(kept))


@lru_cache(maxsize=256)
def _names_by_statement(method: FunctionNode) -> list[tuple[set[str], set[str]]]:
    """The variables and attributes that each names, and those that it assigns, moves or fills."""
    found = []
    for statement in method.body:
        nodes = list(walk(statement))
        used = {name for node in nodes if isinstance(node, ast.Name | ast.Attribute) and (name := dotted_name(node))}
        stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
        called = [
            node.value
            for node in nodes
            if isinstance(node, ast.Attribute) and node.attr in ("append", "to", "cuda", "cpu")
        ]
        changed = (node.value if isinstance(node, ast.Subscript) else node for node in (*stored, *called))
        found.append((used - {"self"}, {name for name in map(dotted_name, changed) if name}))
    return found
