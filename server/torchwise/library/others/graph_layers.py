"""PyTorch Geometric's common convolutions: their device, their widths, and the edges that they take."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.heap import Learned, learned
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.scalars import TRUE, Const, constant
from torchwise.engine.sizes import Size, differ, fresh
from torchwise.engine.values import Unknown, Value
from torchwise.library import process, table
from torchwise.library.events import Applied
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.methods import method
from torchwise.library.nn.layers import BUILT
from torchwise.library.nn.members import MODULE_CLASS
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.others.networks import (
    ALL_WEIGHTS,
    doubt_weights,
    doubt_when_walked,
    grad_through,
    opaque_network,
)
from torchwise.library.registry import REGISTRY, function
from torchwise.library.shapes.base import report
from torchwise.library.tensor import Tensor, unknown_tensor

GRAPH_LAYER = "torch_geometric.nn.GraphLayer"
REGISTRY.classes[GRAPH_LAYER] = NativeClass(GRAPH_LAYER, MODULE_CLASS)
_WITH_HEADS = ("GATConv", "GATv2Conv", "TransformerConv")
_WEIGHTED = ("GCNConv", "GraphConv", "ChebConv", "SGConv", "TAGConv", "ARMAConv")
_LAYERS = ("SAGEConv", *_WEIGHTED, *_WITH_HEADS)
_WIDTHS = ("widths",)


class _Widths(NamedTuple):
    inner: Size | None
    """`None` where the first input decides, or there are two kinds of node."""
    outer: Size


def _outer_width(name: str, call: Call) -> Size:
    width = size_of(call.arg(1, "out_channels"))
    heads = size_of(call.arg(2, "heads", default=Const(1))) if name in _WITH_HEADS else 1
    joins = constant(call.arg(3, "concat", default=TRUE)) if heads != 1 else False
    if width is None or heads is None or joins is None:
        return fresh(least=1)
    return width * heads if joins else width


def _build(name: str, it: Interpreter, call: Call) -> Value:
    if call.partial:
        return it.unknown_call(call)
    it.forget(*call.values())
    layer, inner = opaque_network(it, call, f"{GRAPH_LAYER}.{name}"), size_of(call.arg(0, "in_channels"))
    is_lazy = isinstance(inner, int) and inner <= 0
    it.heap.write(layer, _WIDTHS, Learned(_Widths(None if is_lazy else inner, _outer_width(name, call))))
    it.heap.write(layer, BUILT, Learned(call))
    it.heap.write(layer, OPEN, TRUE)
    layer.fields[ALL_WEIGHTS].change(it, dtype=process.default_dtype(it), dtype_at=call.at)
    return layer


@method("__getattr__", owner=GRAPH_LAYER)
def _part(it: Interpreter, layer: Instance, call: Call) -> Value:
    if constant(call.arg(1)) not in ("in_channels", "out_channels", "heads"):
        doubt_weights(it, layer)
        it.heap.write(layer, _WIDTHS, None)
    return Unknown()


doubt_when_walked(GRAPH_LAYER)


def _check_sizes(op: Op, widths: _Widths | None) -> None:
    nodes, edges = op.tensor("input"), op.tensor("edge_index")
    if nodes and nodes.shape.dims and widths and widths.inner and differ(nodes.shape.dims[-1], widths.inner):
        report(op, f"{{input}} has {{features}} in its last dimension; {{layer}} expects {widths.inner}")
    elif edges and edges.shape.rank == 2 and edges.shape.dims[1] == 2 and differ(edges.shape.dims[0], 2):
        report(op, f"{{edge_index}} has shape {edges.shape}, but {{layer}} takes each edge as a column: (2, edges)")


def _operands(it: Interpreter, layer: Instance, call: Call) -> list[Operand]:
    """The nodes may be a pair of tensors, and the edges a sparse matrix."""
    given = {"input": call.get(1, "x"), "edge_index": call.get(2, "edge_index")}
    if layer.cls.name.rpartition(".")[2] in _WEIGHTED:
        given["edge_weight"] = call.get(3, "edge_weight")
    found = ((name, value, as_tensor(it, value, is_required=False)) for name, value in given.items())
    return [Operand(name, tensor, call.source(value)) for name, value, tensor in found if value and tensor]


@method("forward", owner=GRAPH_LAYER)
def _convolve(it: Interpreter, layer: Instance, call: Call) -> Value:
    weights, widths = layer.fields[ALL_WEIGHTS], learned(layer, _WIDTHS)
    if not isinstance(weights, Tensor) or len(call.args) > 4 or "return_attention_weights" in call.kwargs:
        return it.registry.assumptions.foreign_call(it, call.without_receiver())
    operands = [*_operands(it, layer, call), Operand("weight", weights)]
    op = Op(it, "propagate", GRAPH_LAYER, call, {}, table.rows("torch.nn.Linear")[0], layer, operands)
    it.emit(Applied(op))
    device = meet(op, operands, allows_scalars=False)
    _check_sizes(op, widths)
    if call.partial:
        return Unknown()
    nodes = op.input.shape.with_last(2) if op.input else Shape.unknown().with_last(2)
    shape = nodes.replacing([*nodes.dims[:-1], widths.outer if widths else fresh(least=1)])
    grad = grad_through(it, op.name, call.at, [operand.tensor.grad for operand in operands])
    return unknown_tensor(call.at, device=device, shape=Shape.unknown(True) if op.has_failed else shape, grad=grad)


for _name in _LAYERS:
    _api = f"{GRAPH_LAYER}.{_name}"
    REGISTRY.classes[_api] = NativeClass(_api, REGISTRY.classes[GRAPH_LAYER])
    function(f"torch_geometric.nn.{_name}", f"torch_geometric.nn.conv.{_name}")(partial(_build, _name))
