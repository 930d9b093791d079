"""Registers the methods of the library classes whose objects are the engine's instances."""

from __future__ import annotations

from collections.abc import Callable

from torchwise.engine.calls import Call
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Value
from torchwise.library.nn.members import MODULE
from torchwise.library.registry import function

MethodModel = Callable[[Interpreter, Instance, Call], Value]


def method(*names: str, owner: str = MODULE) -> Callable[[MethodModel], MethodModel]:
    def register(model: MethodModel) -> MethodModel:
        @function(*(f"{owner}.{name}" for name in names))
        def run(it: Interpreter, call: Call) -> Value:
            receiver = call.arg(0)
            return model(it, receiver, call) if isinstance(receiver, Instance) else it.unknown_call(call)

        return model

    return register
