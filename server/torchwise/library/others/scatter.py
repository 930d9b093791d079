"""The reductions by index of torch_scatter and PyTorch Geometric, as far as their devices go."""

from __future__ import annotations

from functools import partial

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Value
from torchwise.library.ops.apply import combine
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor

_REDUCTIONS = (
    *(f"torch_scatter.{name}" for name in ("scatter", "scatter_add", "scatter_sum", "scatter_mean")),
    "torch_geometric.utils.scatter",
    "torch_geometric.utils.softmax",
)


def _reduce(api: str, it: Interpreter, call: Call) -> Value:
    if call.get(3, "out") is not None and api.startswith("torch_scatter"):
        return it.unknown_call(call)
    return combine(it, api, call, ("src", "index"))


def _pool(api: str, it: Interpreter, call: Call) -> Value:
    has_batch = isinstance(call.arg(1, "batch").current(it), Tensor)
    return combine(it, api, call, ("x", "batch")) if has_batch else it.registry.assumptions.foreign_call(it, call)


for _api in _REDUCTIONS:
    function(_api)(partial(_reduce, _api))
for _api in (f"torch_geometric.nn.global_{name}_pool" for name in ("add", "max", "mean")):
    function(_api)(partial(_pool, _api))
