"""The functions of `torch.nn.init`."""

from __future__ import annotations

import ast

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Value
from torchwise.library import autograd
from torchwise.library.ops.op import Op
from torchwise.library.shapes.base import report
from torchwise.library.tensor import Tensor


def initialise(name: str, it: Interpreter, call: Call) -> Value:
    """They write with grad mode off."""
    tensor, outer = call.arg(0, "tensor"), it.contexts
    if isinstance(tensor, Tensor):
        needs_matrix = name.startswith(("xavier", "kaiming", "orthogonal"))
        if needs_matrix and tensor.shape.rank in (0, 1) and tensor.shape.count != 0 and _is_unfiltered(it):
            problem = f"`{name}` needs at least 2 dimensions, but {{input}} has shape {tensor.shape}"
            report(Op.on(it, name, call, tensor), problem)
        it.contexts = {**outer, "grad": False}
        autograd.write(it, tensor, tensor.facts.memory, "method", call.at, call.source(tensor))
        it.contexts = outer
    return tensor


def _is_unfiltered(it: Interpreter) -> bool:
    """Whether no test of its name, here or where a list was made, can have picked among a model's weights."""
    sources = (getattr(loop.node, "iter", None) for loop in it.loops)
    return not it.is_conditional and all(isinstance(getattr(each, "func", None), ast.Attribute) for each in sources)
