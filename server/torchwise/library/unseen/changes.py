"""What an object's other methods may have done to its members in place, before the method under analysis."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from torchwise.engine.classes import Class
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Unknown, Value, leaves
from torchwise.library.facts import graph, layout
from torchwise.library.facts.device import UNKNOWN
from torchwise.library.facts.shape import Shape
from torchwise.library.nn.members import is_buffer, is_module, tensors
from torchwise.library.tensor import Tensor
from torchwise.project.assignments import ASSIGNED
from torchwise.project.project import Project

_MOVES = ("to", "cuda")
_CASTS = ("double", "half", "float", "bfloat16", "type")
_RESIZES = ("resize_", "resize_as_", "set_", "unsqueeze_", "squeeze_", "t_", "transpose_")
_CALL = rf"({'|'.join((*_MOVES, *_CASTS, *_RESIZES))}|requires_grad_)\("
_CHANGES = (
    re.compile(rf"(?m)^[ \t]+(?:\w+{ASSIGNED} ?)?self\.([\w.]+)\.{_CALL}"),
    re.compile(rf"(?m)^[ \t]+self\.([\w.]+)\.(\w+){ASSIGNED}"),
    re.compile(rf"(?m)^[ \t]+for (?:\w+, )?(?P<item>\w+) in self\.(\w+).*:\s+(?P=item)\.{_CALL}"),
)


class _Change(NamedTuple):
    method: str
    member: str
    """The dotted name after `self`."""
    name: str
    """The member's method that is called, or its attribute that is assigned."""


def unsettle_members(it: Interpreter, instance: Instance) -> None:
    already_run = {"__init__", getattr(it.entry, "name", ""), *it.memo["constructors"]}
    for cls in (cls for cls in instance.cls.mro if isinstance(cls, Class)):
        file = cls.at.file
        for change in it.reads.ask(_changes, file.path, file.unit_at(cls.node.lineno).key):
            for member in _members(instance, change.member.split(".")) if change.method not in already_run else ():
                if isinstance(member, Tensor):
                    _unsettle_tensor(it, member, change.name)
                elif isinstance(member, Instance):
                    _unsettle_object(it, member, change.name)


def _changes(project: Project, path: Path, key: Hashable) -> tuple[_Change, ...]:
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    if not file or not unit:
        return ()
    first = unit.nodes[0].lineno
    text = "\n".join(line.rstrip() for line in file.document.lines[first - 1 : unit.nodes[0].end_lineno])
    found = (match for pattern in _CHANGES for match in pattern.finditer(text))
    placed = ((file.unit_at(first + text.count("\n", 0, match.start())), match.groups()[-2:]) for match in found)
    return tuple(dict.fromkeys(_Change(getattr(method.nodes[0], "name", ""), *rest) for method, rest in placed))


def _members(value: Value, path: list[str]) -> Iterator[Value]:
    for leaf in leaves(value):
        if not path or (isinstance(leaf, Tensor) and path == ["data"]):
            yield leaf
        elif isinstance(leaf, Instance) and path[0] in leaf.fields:
            yield from _members(leaf.fields[path[0]], path[1:])


def _unsettle_tensor(it: Interpreter, tensor: Tensor, name: str) -> None:
    if name.startswith("requires_grad"):
        tensor.change(it, grad=graph.UNKNOWN)
    elif name in _RESIZES or (name == "data" and not tensor.is_parameter):
        tensor.change(it, shape=Shape.unknown(tensor.shape.has_dimensions), layout=layout.UNKNOWN)
    elif name == "data":
        tensor.change(it, shape=tensor.shape.blurred())
    if name == "data" and tensor.facts.device.is_cpu and not tensor.is_parameter:
        tensor.change(it, device=UNKNOWN, dtype=None)


def _unsettle_object(it: Interpreter, member: Instance, name: str) -> None:
    """A module that `__init__` has put on a device is taken to be back there."""
    held = member.fields.get(name)
    if isinstance(held, Tensor):
        _unsettle_tensor(it, held, "data")
    elif held is not None and held.is_scalar and name != "training":
        it.heap.write(member, name, Unknown())
    weights = tensors(member) if name in (*_MOVES, *_CASTS) and is_module(member) else ()
    for tensor in (each.tensor for each in weights if each.tensor.is_parameter or is_buffer(each)):
        if name in _MOVES and tensor.facts.device.is_cpu:
            tensor.change(it, device=UNKNOWN)
        if name in _CASTS:
            tensor.change(it, dtype=None)
