"""inplace_abn's layers: batch norm with an activation, which keeps its output for backward."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.heap import now
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import Const, constant
from torchwise.engine.values import Value
from torchwise.library import autograd
from torchwise.library.facts.graph import Kept
from torchwise.library.methods import method
from torchwise.library.nn.layers import build_layer, run_layer
from torchwise.library.nn.members import MODULE_CLASS
from torchwise.library.registry import REGISTRY
from torchwise.library.tensor import Tensor

_NORM = "torch.nn.SyncBatchNorm"
"""The batch norm that takes any number of dimensions."""
REGISTRY.packages["inplace_abn"] = lambda name: None


def _init(it: Interpreter, layer: Instance, call: Call) -> Value:
    it.heap.write(layer, "activation", call.arg(6, "activation", default=Const("leaky_relu")))
    return build_layer(it, layer, Call(call.at, call.args[:6], call.kwargs, call.partial, call.sources), _NORM)


def _forward(it: Interpreter, layer: Instance, call: Call) -> Value:
    is_in_place = not layer.is_a("inplace_abn.ABN")
    source, result = call.arg(1, "x").current(it), run_layer(it, layer, call, _NORM)
    if not isinstance(result, Tensor):
        return result
    node = result.grad.node
    if is_in_place and isinstance(source, Tensor):
        autograd.write(it, source, source.facts.memory, "inplace", call.at, call.source(source))
        result.change(it, memory=source.facts.memory)
    if node is not None:
        keeps_output = is_in_place or constant(layer.fields.get("activation")) in ("leaky_relu", "relu", "elu")
        node.name, node.born = layer.cls.name.rpartition(".")[2], now()
        kept = [item for item in node.kept if not is_in_place or item.role == "weight"]
        node.kept = [*kept, Kept(result.facts.memory, "result", True)] if keeps_output else kept
    return result


for _name in ("ABN", "InPlaceABN", "InPlaceABNSync"):
    _api = f"inplace_abn.{_name}"
    REGISTRY.classes[_api] = NativeClass(_api, MODULE_CLASS)
    REGISTRY.aliases[f"inplace_abn.abn.{_name}"] = _api
    method("__init__", owner=_api)(_init)
    method("forward", owner=_api)(_forward)
