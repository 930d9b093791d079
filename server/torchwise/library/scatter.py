"""The reductions by index of torch_scatter and PyTorch Geometric, as far as their devices go."""

from __future__ import annotations

from functools import partial

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Value
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.apply import gather
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor, unknown_facts

_REDUCTIONS = (
    *(f"torch_scatter.{name}" for name in ("scatter", "scatter_add", "scatter_sum", "scatter_mean")),
    "torch_geometric.utils.scatter",
    "torch_geometric.utils.softmax",
)


def _reduce(api: str, it: Interpreter, call: Call) -> Value:
    if call.get(3, "out") is not None and api.startswith("torch_scatter"):
        return it.unknown_call(call)
    op = Op(it, api.rpartition(".")[2], api, call, {})
    for position, name in enumerate(("src", "index")):
        gather(op, name, call.arg(position, name), is_required=True)
    device = meet(op, op.operands, allows_scalars=False)
    return Tensor(unknown_facts().but(device=device, shape=Shape.unknown(has_dimensions=True)), call.at)


for _api in _REDUCTIONS:
    function(_api)(partial(_reduce, _api))
