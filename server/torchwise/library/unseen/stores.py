"""Where the tensors are that an object's other methods leave in its attributes, as `set_input` does for `step`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from torchwise.engine.classes import Class
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice
from torchwise.library.facts.device import UNKNOWN, Device, How
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import hint, set_hint
from torchwise.library.nn import members
from torchwise.library.tensor import unknown_tensor
from torchwise.library.unseen.parameters import uses_torch
from torchwise.library.unseen.results import MOVED_MODEL
from torchwise.library.unseen.trials import Left, described, left_by
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED
from torchwise.project.module import FunctionNode

FIRST_VALUE = "first value"
"""What `__init__` left in an attribute that other methods replace."""
MAX_METHODS = 3
"""An attribute that more methods store is left unknown."""
_MEMBER = re.compile(r"\bself\.(\w+)")


def hint_stored_attributes(it: Interpreter, owner: Instance) -> None:
    """For the attributes that the method under analysis names, if all that store them agree."""
    entry, stand_in = it.entry, owner.stand_in
    if not isinstance(owner.cls, Class) or entry is None or stand_in is None or not uses_torch(it, it.file):
        return
    named = set(_MEMBER.findall(Place(it.file, entry).text))
    others = [(method, names) for method, names in owner.cls.stores(it) if method not in it.memo["constructors"]]
    if any("*" in names for _, names in others):
        return
    runs: dict[ast.AST, dict[str, list[Left]]] = {}
    stored = named.intersection(name for _, names in others for name in names)
    wanted = frozenset(name for name in sorted(stored) if _is_open(it, owner, name))
    for name in sorted(wanted):
        methods = [each for each in _storing_methods(it, owner.cls, name) if each[1] is not entry]
        if len(methods) > MAX_METHODS:
            continue
        for cls, method in methods:
            if method not in runs:
                runs[method] = left_by(it, owner, cls, method, wanted)
        found = [left for _, method in methods for left in runs[method].get(name, [Left(UNKNOWN)])]
        _apply(it, owner, stand_in, name, found)


def _is_open(it: Interpreter, owner: Instance, name: str) -> bool:
    value = owner.fields.get(name)
    if value is None and owner.stand_in is not None and name != "device" and owner.cls.lookup(it, name) is None:
        value = owner.stand_in.attribute(it, name, owner.at)
    return isinstance(value, Symbolic) and value.parent is owner.stand_in and hint(it, value).device is UNKNOWN


def _storing_methods(it: Interpreter, cls: Class, name: str) -> Iterator[tuple[Class, FunctionNode]]:
    for owner in (owner for owner in cls.mro if isinstance(owner, Class)):
        for node in (node for node in owner.node.body if isinstance(node, FunctionNode)):
            if node.name != "__init__" and name in owner.at.file.stored_attributes(node):
                yield owner, node


def _apply(it: Interpreter, owner: Instance, stand_in: Symbolic, name: str, found: list[Left]) -> None:
    if not found:
        return
    value, left = stand_in.attribute(it, name, owner.at), found[0]
    device, first = left.device, it.memo.get((value, FIRST_VALUE))
    if not isinstance(value, Symbolic) or device.kind == "unknown":
        return
    alike = (*found, *described(it, first or NONE))
    if any((other.device.kind, other.device.is_chosen) != (device.kind, device.is_chosen) for other in alike):
        return
    if device.is_cpu:
        are_batches = all(other.has_dimensions and other.kind == "array" for other in found)
        if are_batches and _stays_on_cpu(it, owner, name, device):
            shape = Shape.unknown(has_dimensions=True)
            made = unknown_tensor(device.origin.at if device.origin else owner.at, device=device, shape=shape)
            it.heap.write(owner, name, Choice((object(), True), made, NONE) if first and first.is_none else made)
        return
    device = replace(device, spelled_at=None)
    if device.how is How.ARGUMENT and not device.is_chosen:
        device = replace(device, leader=f"`self.{name}`")
    kind = left.kind if all(other.kind == left.kind for other in found) else ""
    if kind == "module":
        model = Symbolic(f"self.{name}", value.at).derive("op", value.at)
        it.memo[model.root, MOVED_MODEL] = device
        it.heap.write(owner, name, model)
    else:
        known = hint(it, value)._replace(device=device, holds_arrays=kind == "items")
        set_hint(it, value, known._replace(is_array=known.is_array or kind == "array"))


def _stays_on_cpu(it: Interpreter, owner: Instance, name: str, device: Device) -> bool:
    """A module's are judged by whether a move takes them along."""
    if members.is_module(owner) or owner.cls.is_opaque or device.how not in (How.FACTORY, How.HOST):
        return False
    return not it.reads.ask(
        reads.project_matches, rf"(?<!\bself)\.{name}{ASSIGNED}|\.{name}{ASSIGNED}.*\.{name}\.(?:to|cuda)\("
    )
