"""Loads every model into the registry."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache, partial

from torchwise import library
from torchwise.engine.calls import Model
from torchwise.engine.registry import Registry
from torchwise.library import table
from torchwise.library.assumptions import TorchAssumptions
from torchwise.library.nn.initialisers import initialise
from torchwise.library.ops.apply import apply, unmodelled
from torchwise.library.registry import REGISTRY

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


def _torch_model(name: str) -> Model:
    if name.startswith("torch.nn.init.") and name.endswith("_"):
        return partial(initialise, name.rpartition(".")[2])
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
