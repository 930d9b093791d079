"""Loads every model into the registry."""

from __future__ import annotations

import ast
import importlib
import pkgutil
from functools import cache, partial

from torchwise import library
from torchwise.engine.calls import Call, Model
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.registry import Registry
from torchwise.engine.values import Value
from torchwise.library import autograd, table
from torchwise.library.assumptions import TorchAssumptions
from torchwise.library.ops.apply import apply, unmodelled
from torchwise.library.ops.op import Op
from torchwise.library.registry import REGISTRY
from torchwise.library.shapes.base import report
from torchwise.library.tensor import Tensor

_ALIASES = {
    "torch.nn.parameter.Parameter": "torch.nn.Parameter",
    "torch.nn.modules": "torch.nn",
    "torch.nn.module": "torch.nn",
    "torch.autograd.variable.Variable": "torch.autograd.Variable",
    "torch.functional.F": "torch.nn.functional",
    **{
        f"torch.nn.{module}": "torch.nn"
        for module in ("activation", "batchnorm", "container", "conv", "linear", "loss", "rnn")
    },
}


def _initialise(name: str, it: Interpreter, call: Call) -> Value:
    """The functions of `torch.nn.init` write with grad mode off."""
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


def _torch_model(name: str) -> Model:
    if name.startswith("torch.nn.init.") and name.endswith("_"):
        return partial(_initialise, name.rpartition(".")[2])
    run = apply if table.rows(name) else unmodelled
    return lambda it, call: run(it, name, call)


@cache
def load() -> Registry:
    for module in pkgutil.walk_packages(library.__path__, f"{library.__name__}."):
        importlib.import_module(module.name)
    REGISTRY.assumptions = TorchAssumptions()
    REGISTRY.packages["torch"] = _torch_model
    REGISTRY.aliases.update(_ALIASES)
    REGISTRY.catalogues.append(table.exists)
    return REGISTRY
