"""`broadcast_tensors`, whose results each keep the device, dtype and graph of their own source."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sequences import Tuple
from torchwise.engine.values import Unknown, Value
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.apply import apply, gather
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.ops.sizes import shape_value
from torchwise.library.registry import function
from torchwise.library.shapes.base import broadcast_all

_API = "torch.broadcast_tensors"


@function(_API)
def _broadcast(it: Interpreter, call: Call) -> Value:
    op = Op(it, "broadcast_tensors", _API, call, {})
    for position, value in enumerate(call.args):
        gather(op, f"tensor{position}", value, is_required=True)
    if call.partial or op.others or len(op.operands) != len(call.args):
        return apply(it, _API, call)
    try:
        shape: Shape = broadcast_all(op)
    except Undecided:
        return Unknown()
    return Tuple(
        apply(it, "torch.Tensor.expand", call.with_args(each.tensor, shape_value(shape))) for each in op.operands
    )
