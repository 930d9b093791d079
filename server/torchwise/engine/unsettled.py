"""What may have become of an instance's attributes between `__init__` and the method under analysis."""

from __future__ import annotations

import ast
from collections.abc import Collection, Hashable
from pathlib import Path

from torchwise.engine.classes import Class
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Unknown
from torchwise.project.module import FunctionNode
from torchwise.project.project import Project


def unsettle(it: Interpreter, instance: Instance, cls: Class, already_run: Collection[str]) -> None:
    """Any other method may have run, so the attributes that those change are unknown."""
    assumptions, stand_in = it.registry.assumptions, instance.stand_in
    if stand_in is None:
        return
    changed = {name for method, names in cls.stores(it) if method not in already_run for name in names}
    for name in sorted(cls.replaced_defaults(it) & changed - instance.fields.keys()):
        it.heap.write(instance, name, Unknown())
    for name, value in instance.attributes():
        is_changed = name in changed or ("*" in changed and not isinstance(value, Instance))
        if not is_changed and not isinstance(value, Unknown):
            continue
        if "*" not in changed and assumptions.is_array(value) and not _is_rebound(it, cls, name, already_run):
            it.forget(value)  # only its elements change
        else:
            unknown = stand_in.attribute(it, name, instance.at)
            assumptions.replaced(it, value, unknown)
            it.heap.write(instance, name, unknown)


def _is_rebound(it: Interpreter, cls: Class, name: str, already_run: Collection[str]) -> bool:
    return any(
        method not in already_run
        for owner in cls.mro
        if isinstance(owner, Class)
        for file in [owner.at.file]
        for method in it.reads.ask(_rebinding_methods, file.path, file.unit_at(owner.node.lineno).key, name)
    )


def _rebinding_methods(project: Project, path: Path, key: Hashable, name: str) -> tuple[str, ...]:
    """The methods of a class that assign to an attribute, other than by `+=` and the like."""
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    if not file or not unit or not isinstance(unit.nodes[0], ast.ClassDef):
        return ("",)
    methods = [node for node in unit.nodes[0].body if isinstance(node, FunctionNode)]
    return tuple(
        method.name
        for method in methods
        if name in file.stored_attributes(method)
        and any(
            isinstance(node, ast.Attribute)
            and node.attr == name
            and not isinstance(node.ctx, ast.Load)
            and not isinstance(file.parent(node), ast.AugAssign)
            for node in ast.walk(method)
        )
    )
