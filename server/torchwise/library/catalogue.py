"""Loads every model into the registry."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from torchwise import library
from torchwise.engine.calls import Call, Model
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.registry import Registry
from torchwise.engine.values import Value
from torchwise.library import autograd, table
from torchwise.library.assumptions import TorchAssumptions
from torchwise.library.ops.apply import apply, unmodelled
from torchwise.library.registry import REGISTRY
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


def _initialise(it: Interpreter, call: Call) -> Value:
    """The functions of `torch.nn.init` write with grad mode off."""
    tensor, outer = call.arg(0, "tensor"), it.contexts
    if isinstance(tensor, Tensor):
        it.contexts = {**outer, "grad": False}
        autograd.write(it, tensor, tensor.facts.memory, "method", call.at, call.source(tensor))
        it.contexts = outer
    return tensor


def _torch_model(name: str) -> Model:
    if name.startswith("torch.nn.init.") and name.endswith("_"):
        return _initialise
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
