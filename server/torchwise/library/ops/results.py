"""Gives a bound op its results: device, shape, dtype, layout, memory and grad state."""

from __future__ import annotations

import ast

from torchwise.engine.containers import Tuple
from torchwise.engine.place import Place
from torchwise.engine.values import Items, Plain, Unknown, Value
from torchwise.library import autograd, process
from torchwise.library.events import Applied, Computed
from torchwise.library.facts import dtypes, graph
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.device import UNKNOWN, Device
from torchwise.library.facts.graph import Grad, Kept
from torchwise.library.facts.layout import Layout
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.hints import as_tensor
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand, Undecided
from torchwise.library.ops.scalars import Scalar
from torchwise.library.shapes.base import RULES, Parts, Result, View, broadcast_all
from torchwise.library.table import Output, Row, Saved
from torchwise.library.tensor import Facts, Tensor

_ADDITIVE = frozenset({"add", "sub", "neg", "sum", "mean", "stack"})


def run(op: Op) -> Value:
    it, row = op.it, op.row
    assert row is not None
    is_unprobed = any(op.given(option) is not None for option in row.unprobed)
    op.is_in_place = any(output.alias == "self" for output in row.outputs[:1]) and row.outputs[0].is_tensor
    out = as_tensor(it, op.given("out"))
    it.emit(Applied(op))
    device = _device(op, row, out)
    shapes = None if is_unprobed else _shapes(op, row)
    if row.returns == "other" or not row.outputs:
        return Unknown()
    if row.returns == "tensor":
        first = shapes.shapes[0] if isinstance(shapes, Parts) else shapes
        if op.is_in_place or out:
            return _in_place(op, row, out, first)
        result = _output(op, row.outputs[0], device, first)
        _keep(op, row, [result])
        it.emit(Computed(op, result))
        return result
    if row.returns == "list":
        parts = shapes if isinstance(shapes, Parts) else Parts([None, None], exact=False)
        results = [_output(op, row.outputs[0], device, shape, part=index) for index, shape in enumerate(parts.shapes)]
        return Tuple(Items(tuple(results), parts.exact, uniform=True))
    each = shapes.shapes if isinstance(shapes, Parts) else [shapes] * len(row.outputs)
    results = [_output(op, output, device, shape) for output, shape in zip(row.outputs, each, strict=False)]
    _keep(op, row, results)
    values = [
        result if output.is_tensor else _state(op, result) for result, output in zip(results, row.outputs, strict=False)
    ]
    return Tuple(values, [output.name for output in row.outputs])


def _state(op: Op, result: Tensor) -> Value:
    """A field that is not simply a tensor: an LSTM's pair of states, or attention weights that may be `None`."""
    if op.name != "lstm":
        return Unknown()
    cell = result.facts.but(
        memory=Memory.new(), shape=result.shape if op.size("proj_size", default=0) == 0 else Shape.unknown(True)
    )
    return Tuple((result, Tensor(cell, op.at)))


def _device(op: Op, row: Row, out: Tensor | None) -> Device:
    operands = [operand for operand in op.operands if operand.name not in row.free_devices]
    if op.given("device") is not None and op.layer is None:
        return UNKNOWN
    if row.device in ("any", "unknown"):
        first = op.input
        return first.facts.device if first and (row.device == "any" or len(op.operands) == 1) else UNKNOWN
    written = operands[0] if op.is_in_place and operands and operands[0].tensor is op.input else None
    if out is not None:
        written = Operand("out", out, op.call.source(out))
        operands.append(written)
    return meet(op, operands, row.device == "elementwise", written)


def _shapes(op: Op, row: Row) -> Result:
    rule = RULES.get(op.name)
    try:
        if rule is not None:
            return rule(op)
        kind = (
            "broadcast"
            if op.is_in_place and op.name in _BROADCASTS_IN_PLACE
            else row.outputs[0].shape
            if row.outputs
            else ""
        )
        if kind == "broadcast":
            return broadcast_all(op)
    except Undecided:
        pass
    return None


_BROADCASTS_IN_PLACE = frozenset({"add", "sub", "mul", "div", "bitwise_and", "bitwise_or", "masked_fill", "copy"})


def _output(op: Op, output: Output, device: Device, found: Shape | View | None, part: int | None = None) -> Tensor:
    source = op.input
    shape = found.shape if isinstance(found, View) else found
    if shape is None:
        same = output.shape == "same" and source is not None and not op.has_failed
        shape = (
            source.shape
            if same and source
            else SCALAR
            if output.shape == "scalar" and not op.call.partial
            else Shape.unknown()
        )
    alias = found.alias or output.alias if isinstance(found, View) else output.alias
    layout = found.layout if isinstance(found, View) else _layout(op, output, shape)
    dtype = result_dtype(op, output)
    grad = _grad(op, output, dtype)
    memory = Memory.new()
    if source is not None and alias == "view":
        step = found.step if isinstance(found, View) else object()
        memory = source.facts.memory if step is None else source.facts.memory.narrowed(step)
        if op.name in ("expand", "expand_as", "broadcast_to") and layout.repeats(shape):
            memory = memory._replace(expanded_at=op.at)
        if process.grad_mode(op.it) is not True:
            grad = graph.UNKNOWN if source.grad.requires is not False else grad
        elif output.differentiable:
            grad = autograd.as_view(grad._replace(split_at=None if part is None else op.at), source)
    elif source is not None and alias == "maybe" and grad.requires is not None:
        grad = (
            grad._replace(base=None)
            if not source.grad.is_leaf and grad.requires
            else graph.UNKNOWN
            if source.grad.requires
            else grad
        )
    dtype_at = next((o.tensor.facts.dtype_at for o in op.operands if o.tensor.facts.dtype == dtype), None) or op.at
    return Tensor(Facts(device, dtype, shape, layout, memory, grad, dtype_at), op.at)


def _layout(op: Op, output: Output, shape: Shape) -> Layout:
    if op.given("memory_format") is not None or any(not isinstance(value, Plain) for _, value in op.others):
        return (
            layouts.CONTIGUOUS if output.layout == "contiguous" and "memory_format" not in op.args else layouts.UNKNOWN
        )
    inputs = [(operand.tensor.shape, operand.tensor.facts.layout) for operand in op.operands]
    if output.layout == "preserve" and output.alias != "view" and inputs:
        return layouts.elementwise(shape, inputs)
    keeps = output.keeps_contiguous and output.alias != "view" and all(layout.is_contiguous for _, layout in inputs)
    return layouts.CONTIGUOUS if keeps or output.layout == "contiguous" else layouts.UNKNOWN


def promoted(op: Op) -> str | None:
    operands: list[tuple[str | None, int | None]] = [
        (facts.dtype, 2 if facts.shape.has_dimensions else 1 if facts.shape.rank == 0 else None)
        for facts in (operand.tensor.facts for operand in op.operands if operand.name not in ("condition", "mask"))
    ]
    operands += [
        (dtypes.SCALARS.get(value.kind or "") if isinstance(value, Plain) else None, 0) for _, value in op.others
    ]
    return dtypes.promote(operands, process.default_dtype(op.it))


def result_dtype(op: Op, output: Output) -> str | None:
    if op.layer is None and (op.given("dtype") is not None or op.call.partial and op.call.spread is None):
        return dtypes.named(op.given("dtype"))
    rule, first = output.dtype, op.input.facts.dtype if op.input else None
    if op.name in ("div", "divide") and not op.is_in_place:
        rule = "float" if op.given("rounding_mode") is None else "promote"
    if rule == "unknown":
        named = op.tensor(output.dtype_of) if output.dtype_of else None
        dtype = named.facts.dtype if named else promoted(op) if op.name == "where" else None
    elif rule in ("promote", "float"):
        dtype = promoted(op)
        if rule == "float" and not dtypes.is_float(dtype):
            dtype = process.default_dtype(op.it) if dtype else None
    elif rule in ("same", "sum"):
        dtype = "int64" if rule == "sum" and dtypes.is_integral(first) else first
    else:
        return rule if rule in dtypes.NAMES else None
    return dtypes.SOME_FLOAT if dtypes.is_float(dtype) and dtype != "float64" and process.is_autocast(op.it) else dtype


def _grad(op: Op, output: Output, dtype: str | None) -> Grad:
    assert op.row is not None
    inputs = [operand.tensor.grad for operand in op.operands if operand.name not in op.row.no_grad_from]
    if op.given("requires_grad") is not None or op.has_failed:
        return graph.UNKNOWN
    if output.differentiable is False or dtypes.is_integral(dtype):
        lost = next((grad for grad in inputs if grad.requires or grad.cut), graph.NO_GRAD)
        return autograd.cut(lost, op.name, op.at)
    inputs += [Grad(False, cut=value.cut) for _, value in op.others if isinstance(value, Scalar) and value.cut]
    has_unknown = any(not isinstance(value, Plain) for _, value in op.others)
    grad = autograd.derived(op.it, op.name, op.at, inputs, has_unknown)
    if grad.node is None:
        return grad
    if output.differentiable is None:
        return graph.UNKNOWN
    grad.node.inputs = [
        (node, _outermost_source(op, operand)) for operand in op.operands if (node := operand.tensor.grad.node)
    ]
    grad.node.is_additive = op.name in _ADDITIVE or (op.name in ("mul", "div") and len(op.operands) == 1)
    if op.name in ("add", "sub"):
        grad.node.lost = next((given.cut for given in inputs if given.cut), None)
    return grad


def _outermost_source(op: Op, operand: Operand) -> Place | None:
    """Where the user wrote a tensor that passed unchanged through calls of modules."""
    calls = (call for _, call in op.it.contexts.get("modules", ()))
    is_alone = sum(other.source == operand.source for other in op.operands) == 1
    return next(
        (source for call in calls if (source := call.source(operand.tensor))), operand.source if is_alone else None
    )


def _keep(op: Op, row: Row, results: list[Tensor]) -> None:
    """Record on the op's node what backward will need."""
    node = next((result.facts.grad.node for result in results if result.facts.grad.node), None)
    if node is None or node.at is not op.at:
        return
    needing = {operand.name for operand in op.operands if operand.tensor.grad.requires}
    kept = []
    for saved in row.saves:
        if needing.isdisjoint(saved.when):
            continue
        is_certain = (saved.certain or _is_certain_here(op, saved)) and not (
            row.same_dtype and process.is_autocast(op.it)
        )
        if not is_certain and not saved.by_backend:
            continue
        if saved.what.startswith("result"):
            position = int(saved.what[6:] or 0)
            kept += [Kept(result.facts.memory, "result", is_certain) for result in results[position : position + 1]]
        else:
            role = "weight" if saved.what in ("weight", "bias") else "input"
            kept += [Kept(o.tensor.facts.memory, role, is_certain) for o in op.operands if o.name == saved.what]
    node.kept = kept
    node.frees = any(item.is_certain for item in kept) or not needing.isdisjoint(row.frees_when)
    node.frees |= bool(row.frees and not op.others and not row.saves) or (bool(row.frees) and op.layer is not None)


def _is_certain_here(op: Op, saved: Saved) -> bool:
    tensors = [operand.tensor for operand in op.operands]
    padding, mode = op.given("padding"), op.given("padding_mode")
    excluded = {
        "strided": all(tensor.facts.layout.is_contiguous for tensor in tensors),
        "batched": all(tensor.shape.rank in (0, 1, 2) for tensor in tensors),
        "padding": padding is None or (padding.types is not None and "builtins.str" not in padding.types),
        "padding_mode": mode is None or getattr(mode, "value", None) == "zeros",
    }
    return bool(saved.unless) and all(excluded.get(condition, False) for condition in saved.unless)


def _in_place(op: Op, row: Row, out: Tensor | None, found: Shape | View | None) -> Value:
    it, target, output = op.it, out or op.input, row.outputs[0]
    if target is None:
        return Unknown()
    by_flag = "inplace" in row.requires
    how = "out" if out else "inplace" if by_flag else "augmented" if isinstance(op.at.node, ast.AugAssign) else "method"
    source = op.call.source(target) if out else op.operands[0].source
    value = next((operand.tensor for operand in op.operands[1:]), None)
    record = autograd.write(it, target, target.facts.memory, how, op.at, source, op, value, output.always_writes)
    grad = _grad(op, output, target.facts.dtype)  # after the write, which is no threat to what this op keeps
    if grad.node is not None:
        _keep(op, row, [Tensor(target.facts.but(grad=grad), op.at)])
    autograd.rebase(
        it, target, grad if output.differentiable is not False or not target.grad.requires else graph.UNKNOWN
    )
    if out is not None or (output.shape == "unknown" and op.name in _RESHAPES_IN_PLACE):
        shape = found.shape if isinstance(found, View) else found
        target.change(
            it, shape=shape or Shape.unknown(), layout=found.layout if isinstance(found, View) else layouts.UNKNOWN
        )
    it.emit(Computed(op, target))
    if not by_flag or op.at.is_discarded or not output.always_writes:
        return target
    # A second object for the same tensor tells the activation's result from the variable that fed it.
    it.heap.append(target, "overwritten", record)
    return Tensor(target.facts.but(grad=autograd.as_view(target.grad, target)), op.at)


_RESHAPES_IN_PLACE = frozenset(
    {"squeeze", "unsqueeze", "t", "transpose", "resize", "resize_as", "set", "swapaxes", "swapdims", "as_strided"}
)
