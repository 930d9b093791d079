"""What pickle cannot take, whether for a worker process or for a file."""

from __future__ import annotations

import ast

from torchwise.engine.classes import Class
from torchwise.engine.functions import Function, Partial
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.loading.transforms import Transform, steps_of

Local = tuple[str, Place]
_CUSTOM = ("__getstate__", "__reduce__", "__reduce_ex__")


def _is_in_function(at: Place) -> bool:
    outer = at.parent
    while outer is not None and not isinstance(outer.node, ast.FunctionDef | ast.AsyncFunctionDef):
        outer = outer.parent
    return outer is not None


def local_definition(value: Value) -> Local | None:
    """A function or class that pickle cannot find by its name, and where it is."""
    if isinstance(value, Partial):
        return None if value.args and isinstance(value.args[0], Instance) else local_definition(value.function)
    if isinstance(value, Transform) and value.kind == "Lambda":
        return local_definition(value.built.arg(0, "lambd"))
    if isinstance(value, Function):
        at = Place(value.file, value.node)
        if isinstance(value.node, ast.Lambda):
            return "a lambda", at
        if _is_in_function(at) and not value.node.decorator_list:  # `functools.wraps` renames it
            return f"the local function `{value.node.name}`", at
    if isinstance(value, Instance) and isinstance(value.cls, Class) and _is_in_function(value.cls.at):
        return f"the local class `{value.cls.name}`", value.cls.at
    return None


def local_part(it: Interpreter, value: Value) -> Local | None:
    """The same for an object or any of its attributes."""
    parts = [value]
    if isinstance(value, Instance):
        if any(value.cls.lookup(it, name) for name in _CUSTOM):
            return None
        parts += [step for _, attribute in value.attributes() for step in steps_of(attribute)]
    return next(filter(None, map(local_definition, parts)), None)
