"""Code that changes variables or libraries by name: `exec`, `delattr`, `globals()` and `mock.patch`."""

from __future__ import annotations

import ast

from torchwise.engine.calls import Call
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.modules import external
from torchwise.engine.scalars import NONE, constant
from torchwise.engine.values import Unknown, Value
from torchwise.library.nn.members import is_module
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor


def _lose_globals(it: Interpreter) -> None:
    """Plain values stay: scripts override their defaults in this way, and the defaults are worth checking."""
    scope = it.frame.scope.module
    for name, value in list(scope.fields.items()):
        if isinstance(name, str) and (isinstance(value, Tensor) or is_module(value)):
            it.forget(value)
            scope.assign(it, name, Unknown())


@function("builtins.exec")
def _exec(it: Interpreter, call: Call) -> Value:
    if len(call.args) == 1:
        _lose_globals(it)
    return it.unknown_call(call)


@function("builtins.delattr")
def _delattr(it: Interpreter, call: Call) -> Value:
    owner, name = call.arg(0), constant(call.arg(1))
    if isinstance(name, str):
        owner.set_attribute(it, name, Unknown(), call.at)
    elif isinstance(owner, Instance):
        it.forget(owner)
        for field, value in owner.attributes():
            if isinstance(value, Tensor):
                it.heap.write(owner, field, Unknown())
    return NONE


@function("builtins.globals")
def _globals(it: Interpreter, call: Call) -> Value:
    use = (call.at.parent or call.at).node
    if isinstance(getattr(use, "ctx", None), ast.Store) or getattr(use, "attr", "") == "update":
        _lose_globals(it)
    return Unknown()


@function("builtins.locals", *(f"fastcore.{module}.store_attr" for module in ("all", "basics", "utils", "foundation")))
def _take_locals(it: Interpreter, call: Call) -> Value:
    """Whoever gets a function's variables may move the models among them."""
    values = it.frame.scope.fields.values() if it.frame.function else ()
    it.forget(*(value for value in values if is_module(value) and value is not it.frame.receiver))
    return it.unknown_call(call)


def _mock(it: Interpreter, call: Call, owner: object, name: object) -> Value:
    """The member is unknown for the rest of the run, wherever the patch ends."""
    if isinstance(owner, str) and isinstance(name, str) and owner.partition(".")[0] == "torch":
        external(it, owner, call.at).set_attribute(it, name, Unknown(), call.at)
    return it.unknown_call(call)


function("unittest.mock.patch")(lambda it, call: _mock(it, call, *str(constant(call.arg(0))).rpartition(".")[::2]))
function("unittest.mock.patch.object")(lambda it, call: _mock(it, call, call.arg(0).api, constant(call.arg(1))))
