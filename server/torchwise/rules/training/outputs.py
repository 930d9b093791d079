"""Remembers the activation or layer that gave each tensor its range of values."""

from __future__ import annotations

import ast
from typing import NamedTuple

from torchwise.engine.calls import Builtin
from torchwise.engine.events import Called
from torchwise.engine.heap import Learned, entries, learned, now
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.engine.values import Value, leaves
from torchwise.library.events import Computed, ModuleRan
from torchwise.library.nn.layers import BUILT
from torchwise.library.nn.parallel import PARALLEL
from torchwise.library.nn.stack import module_calls
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, statements, syntax
from torchwise.rules.edits import Edits
from torchwise.rules.rule import Judge, Rule

_OUTPUT = ("output of",)
UNBOUNDED = frozenset({"linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d"})
_NOTED = UNBOUNDED | {"softmax", "sigmoid", "log_softmax", "logsigmoid", "log_sigmoid", "tanh"}
_REARRANGING = frozenset({
    "view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze", "permute",
    "transpose", "t", "movedim", "clone", "contiguous", "to", "float", "double", "cuda", "cpu", "detach",
})  # fmt: skip
_RESAMPLING = frozenset({"interpolate", "upsample", "dropout"})
"""After these, probabilities are still no logits."""


class Output(NamedTuple):
    name: str
    at: Place
    """The call of the function, or of the constructor if a container runs the layer."""
    is_constructor: bool
    input: Place | None
    time: int


def keep_outputs(rule: Rule) -> None:
    """Subscribes through one rule on behalf of the others."""
    rule.on(Computed)(_computed)
    rule.on(Called, lambda topic: topic.api.rpartition(".")[2] in _REARRANGING)(_called)
    rule.on(ModuleRan)(_gathered)


def output_of(value: Value | None) -> Output | None:
    """What computed a tensor, or the tensor that it is taken from, unless it has been written to since."""
    if not isinstance(value, Tensor) or len(value.facts.memory.storages) != 1:
        return None
    storage, node = value.facts.memory.storages[0][0], value.grad.node
    found: Output | None = learned(storage, _OUTPUT)
    if found is None and node is not None and node.name == "indexing" and node.parents:
        found = learned(node.parents[0], _OUTPUT)
    return None if found is None or any(write.time > found.time for write in entries(storage, "writes")) else found


def _mark(judge: Judge, tensor: Value, output: Output | None) -> None:
    if output is None or not isinstance(tensor, Tensor) or len(tensor.facts.memory.storages) != 1:
        return
    for holder in (tensor.facts.memory.storages[0][0], tensor.grad.node):
        if holder is not None and learned(holder, _OUTPUT) is not output:
            judge.it.heap.write(holder, _OUTPUT, Learned(output))


def _computed(event: Computed, judge: Judge) -> None:
    op = event.op
    if op.name in _REARRANGING:
        _mark(judge, event.result, output_of(op.input))
    elif op.name in _RESAMPLING and not op.is_in_place:
        output = output_of(op.input)
        _mark(judge, event.result, output if output and output.name in ("softmax", "sigmoid") else None)
    elif op.name in ("cat", "concat", "stack"):
        parts = [output_of(operand.tensor) for operand in op.operands]
        if not op.others and len({part and part.name for part in parts}) == 1:
            _mark(judge, event.result, parts[0])
    elif op.name in _NOTED and not event.result.facts.memory.region:  # in place, a part says nothing of the rest
        stack = module_calls(op.it)
        is_contained = op.layer is not None and len(stack) > 1 and stack[-2][1].at == op.at
        built = learned(op.layer, BUILT) if op.layer and is_contained else None
        source = op.operands[0].source if op.operands else syntax.argument(op.at, 0, "input")
        _mark(judge, event.result, Output(op.name, built.at if built else op.at, is_contained, source, now()))


def _called(event: Called, judge: Judge) -> None:
    callee = event.callee
    if isinstance(callee, Builtin):
        _mark(judge, event.result, output_of(callee.receiver))


def _gathered(event: ModuleRan, judge: Judge) -> None:
    """`DataParallel` returns copies of what the module that ran just before it returned."""
    last: dict[str, Value] = judge.recall((Output, "last result"), dict)
    if last and event.module.is_a(PARALLEL):
        for inner, outer in zip(leaves(last["result"]), leaves(event.result), strict=False):
            _mark(judge, outer, output_of(inner))
    last["result"] = event.result


def axis_of(op: Op) -> int | None:
    """Its `dim`, counted from the front."""
    axis, rank = constant(op.given("dim")), op.input.shape.rank if op.input else None
    if not isinstance(axis, int):
        return None
    return axis if axis >= 0 else axis + rank if rank else None


def is_reduced(op: Op) -> bool:
    try:
        return op.constant("reduction", default="mean") != "none" and op.constant("reduce") is not False
    except Undecided:
        return False


def without(output: Output) -> Edits | None:
    """Take the activation out."""
    if output.is_constructor:
        return (
            edits.replace(output.at, f"{name}.Identity()") if (name := syntax.spelling(output.at, "torch.nn")) else None
        )
    if output.input is None:
        return None
    statement = output.at.statement
    if statement.text == f"{output.input.text} = {output.at.text}" and (removal := statements.remove(statement)):
        return removal
    is_atom = isinstance(output.input.node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    return edits.replace(output.at, output.input.text if is_atom else f"({output.input.text})")
