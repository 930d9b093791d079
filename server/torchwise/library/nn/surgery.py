"""Ways to swap a module's members, other than by assigning one under a known name or index."""

from __future__ import annotations

import ast

from torchwise.engine.calls import Call
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, constant
from torchwise.engine.values import Unknown, Value
from torchwise.library.methods import method
from torchwise.library.nn.members import CHILDREN, is_module
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor

_CHANGING = frozenset({"pop", "popitem", "clear", "update", "move_to_end"})


def _is_own_code(it: Interpreter, module: Instance) -> bool:
    function = it.frame.function
    return function is not None and function.owner is not None and it.frame.receiver is module


def _lose_children(it: Interpreter, module: Instance, named: str | None = None, kept: Value | None = None) -> None:
    """The child of that name, or any child, may have been replaced."""
    for name, child in module.attributes():
        if is_module(child) and named in (None, name) and child is not kept:
            it.forget(child)
            it.heap.write(module, name, Unknown())
    if CHILDREN in module.fields:
        it.forget(module.fields[CHILDREN])


def note_store(it: Interpreter, module: Instance, name: str, value: Value) -> None:
    is_set_by_helper = name.startswith("<") and not _is_own_code(it, module)  # `setattr(model, name, layer)`
    if is_set_by_helper or name == "_modules":
        _lose_children(it, module, kept=value)


@method("set_submodule")
def _set_submodule(it: Interpreter, module: Instance, call: Call) -> Value:
    path = constant(call.arg(1, "target"))
    _lose_children(it, module, path.partition(".")[0] if isinstance(path, str) else None)
    it.forget(module, call.arg(2, "module"))
    return NONE


@function("torch.nn.utils.parametrize.register_parametrization")
def _parametrize(it: Interpreter, call: Call) -> Value:
    """Only one that is marked unsafe may change the tensor's shape or dtype."""
    module, name = call.arg(0, "module"), constant(call.arg(1, "tensor_name"))
    result = it.unknown_call(call)
    if isinstance(module, Instance) and ("unsafe" in call.kwargs or call.partial):
        for field, value in module.attributes():
            if isinstance(value, Tensor) and (field == name or not isinstance(name, str)):
                it.heap.write(module, field, Unknown())
    return result


@method("__delitem__")
def _delete(it: Interpreter, module: Instance, call: Call) -> Value:
    _lose_children(it, module)
    return NONE


@method("__reached__")
def _reached(it: Interpreter, module: Instance, call: Call) -> Value:
    """Code uses one of the places in which a module keeps its members. Other code than its own may move them."""
    name = constant(call.args[1])
    if name not in ("_modules", "_parameters", "_orig_mod"):
        return NONE
    if name == "_modules" and _is_changed(call.at):
        _lose_children(it, module)
    elif _is_changed(call.at):
        for field, value in module.attributes():
            if isinstance(value, Tensor) and value.is_parameter:
                it.heap.write(module, field, Unknown())
    if not _is_own_code(it, module):
        it.forget(module)
    return NONE


def _is_changed(members: Place) -> bool:
    use = members.parent and members.parent.node
    if isinstance(use, ast.Subscript):
        return not isinstance(use.ctx, ast.Load)
    return isinstance(use, ast.Assign | ast.AnnAssign) or (isinstance(use, ast.Attribute) and use.attr in _CHANGING)
