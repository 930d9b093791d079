"""`x[index]` and `x[index] = value`."""

from __future__ import annotations

import ast

from torchwise.engine.containers import Tuple
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import NONE, Call, Plain, Value
from torchwise.library import autograd, process
from torchwise.library.events import Agreed, Applied, DevicesMeet
from torchwise.library.facts import graph
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.device import UNKNOWN
from torchwise.library.facts.memory import Memory
from torchwise.library.hints import as_tensor
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.registry import function
from torchwise.library.shapes.base import check_fits
from torchwise.library.shapes.indexing import Indexed, indexed
from torchwise.library.tensor import Tensor


def _prepare(it: Interpreter, name: str, call: Call) -> tuple[Op, Tensor, Indexed]:
    tensor, index, node = call.args[0], call.args[1], call.at.node
    assert isinstance(tensor, Tensor)
    op = Op(it, name, f"torch.Tensor.__{name}__", call, {"input": tensor})
    written = node if isinstance(node, ast.Subscript) else None
    op.operands.append(Operand("input", tensor, written and call.at.to(written.value)))
    is_tuple = type(index) is Tuple and index.items.exact
    parts = list(index.items.values) if isinstance(index, Tuple) and is_tuple else [index]
    nodes = written and (
        written.slice.elts if isinstance(written.slice, ast.Tuple) else [] if is_tuple else [written.slice]
    )
    for position, part in enumerate(parts):
        found = as_tensor(it, part, is_required=False)
        parts[position] = found or part.current(it)
        if found is not None:
            source = call.at.to(nodes[position]) if nodes and len(nodes) == len(parts) else None
            op.operands.append(Operand("index", found, source))
    _check_index_devices(op)
    return op, tensor, indexed(op, tensor.shape, tensor.facts.layout, parts)


def _check_index_devices(op: Op) -> None:
    """An index may be on the CPU, or with the tensor. A write moves its indices itself."""
    subject, *indices = op.operands
    own = subject.tensor.facts.device
    for index in indices:
        device, shape = index.tensor.facts.device, index.tensor.shape
        if own.is_cpu and device.is_cpu:
            op.it.emit(Agreed(op.at))
        elif own.is_gpu and device.follows and own.origin and own.origin.is_literal:
            op.it.emit(DevicesMeet(op, subject, index))
        elif (
            op.name == "getitem"
            and not device.is_cpu
            and (shape.has_dimensions or (device.follows and _is_mask(index)))
        ):
            if own.same(device) is False or (own.is_cpu and device.follows):
                op.it.emit(DevicesMeet(op, subject, index))
                op.has_failed = True


def _is_mask(index: Operand) -> bool:
    return index.tensor.facts.dtype == "bool"


@function("torch.Tensor.__getitem__")
def _getitem(it: Interpreter, call: Call) -> Value:
    op, tensor, found = _prepare(it, "getitem", call)
    it.emit(Applied(op))
    facts, grad = tensor.facts, autograd.derived(it, "indexing", call.at, [tensor.grad])
    memory, layout = Memory.new(), layouts.UNKNOWN
    if found.is_view:
        memory, layout = facts.memory.narrowed(found.step), found.layout
        is_tracked = process.grad_mode(it) is True
        grad = (
            autograd.as_view(grad, tensor) if is_tracked else grad if tensor.grad.requires is False else graph.UNKNOWN
        )
    elif found.is_view is False and grad.node is not None:
        grad.node.frees = True
    device = UNKNOWN if op.has_failed else facts.device
    return Tensor(facts.but(device=device, shape=found.shape, layout=layout, memory=memory, grad=grad), call.at)


@function("torch.Tensor.__setitem__")
def _setitem(it: Interpreter, call: Call) -> Value:
    op, tensor, found = _prepare(it, "setitem", call)
    given, statement = call.args[2], call.at.statement
    value = as_tensor(it, given, is_required=False)
    op.is_in_place, op.args["indexed"] = True, Tensor(tensor.facts.but(shape=found.shape, layout=found.layout), call.at)
    if value is not None:
        is_whole = isinstance(statement.node, ast.Assign) and statement.node.targets[0] is call.at.node
        operand = Operand("value", value, statement.to(statement.node.value) if is_whole else None)  # type: ignore[attr-defined]
        op.operands.append(operand)
        if found.is_view is False and value.shape.count != 1:
            meet(op, [op.operands[0], operand], allows_scalars=True, written=op.operands[0])
        check_fits(op, operand, found.shape)
    it.emit(Applied(op))
    memory = tensor.facts.memory.narrowed(found.step)
    autograd.write(
        it,
        tensor,
        memory,
        "item",
        statement if isinstance(statement.node, ast.Assign | ast.AugAssign) else call.at,
        op.operands[0].source,
        op,
        value,
    )
    inputs = [tensor.grad, *([value.grad] if value else [])]
    has_unknown = value is None and not isinstance(given, Plain) or isinstance(given, Symbolic) and value is None
    grad = autograd.derived(it, "write", call.at, inputs, has_unknown)
    autograd.rebase(it, tensor, graph.NO_GRAD if tensor.facts.dtype and "float" not in tensor.facts.dtype else grad)
    return NONE
