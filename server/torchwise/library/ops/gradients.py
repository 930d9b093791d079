"""What an op adds to the autograd graph, and which tensors it keeps for backward."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain, constant
from torchwise.library import autograd, process
from torchwise.library.facts import dtypes, graph
from torchwise.library.facts.graph import Grad, Kept, Node
from torchwise.library.facts.memory import Memory
from torchwise.library.nn.stack import module_calls
from torchwise.library.ops.op import Op, Operand
from torchwise.library.ops.scalars import Scalar
from torchwise.library.table import Output, Row, Saved
from torchwise.library.tensor import Tensor

_ADDITIVE = frozenset({"add", "sub", "neg", "sum", "mean", "stack"})
_PARTLY_TRACKED = frozenset({"meshgrid", "broadcast_tensors", "quantile", "nanquantile"})
"""Ops whose results do not each depend on every operand."""


def result_grad(op: Op, row: Row, output: Output, dtype: str | None) -> Grad:
    constants = (*row.no_grad_from, "pos_weight")
    inputs = [operand.tensor.grad for operand in op.operands if operand.name not in constants]
    if op.given("requires_grad") is not None or op.has_failed:
        return graph.UNKNOWN
    if output.differentiable is False or dtypes.is_integral(dtype):
        lost = next((grad for grad in inputs if grad.requires or grad.cut), graph.NO_GRAD)
        return autograd.cut(lost, op.name, op.at)
    is_partial = op.name in _PARTLY_TRACKED and not all(grad.requires for grad in inputs)
    inputs += [Grad(False, cut=value.cut) for _, value in op.others if isinstance(value, Scalar) and value.cut]
    has_unknown = not op.operands or any(not isinstance(value, Plain) for _, value in op.others)
    grad = autograd.derived(op.it, op.name, op.at, inputs, has_unknown)
    if grad.node is None:
        return grad
    if output.differentiable is None or is_partial or op.has_empty_operand:
        return graph.UNKNOWN
    _describe(grad.node, op, inputs)
    is_each_known = all(given.requires is False or (given.requires and given.node) for given in inputs)
    grad.node.has_all_parents = is_each_known and not has_unknown and not op.call.partial and not op.is_in_place
    return grad


def _describe(node: Node, op: Op, inputs: Sequence[Grad]) -> None:
    parents = [(operand.tensor.grad.node, operand) for operand in op.operands]
    node.inputs = [(parent, _outermost_source(op, operand)) for parent, operand in parents if parent]
    node.is_additive = op.name in _ADDITIVE or (op.name in ("mul", "div") and len(op.operands) == 1)
    if op.name in ("add", "sub"):
        node.lost = next((given.cut for given in inputs if given.cut), None)


def _outermost_source(op: Op, operand: Operand) -> Place | None:
    """Where the user wrote a tensor that passed unchanged through calls of modules."""
    for _, call in module_calls(op.it):
        source: Place | None = call.source(operand.tensor)
        if source:
            return source
    is_alone = operand.source is not None and [other.source for other in op.operands].count(operand.source) == 1
    return operand.source if is_alone else None


def keep(op: Op, row: Row, node: Node, results: Sequence[Memory]) -> None:
    """Record on the op's node what backward will need."""
    needing = {operand.name for operand in op.operands if operand.tensor.grad.requires}
    saves_casts = bool(row.same_dtype) and process.is_autocast(op.it)
    kept = []
    for saved in row.saves:
        is_certain = (saved.certain or _is_certain_here(op, saved)) and not saves_casts
        if needing.isdisjoint(saved.when) or not (is_certain or saved.by_backend):
            continue
        if saved.what.startswith("result"):
            position = int(saved.what.removeprefix("result") or 0)
            kept += [Kept(memory, "result", is_certain) for memory in results[position : position + 1]]
        else:
            role = "weight" if saved.what in ("weight", "bias") else "input"
            named = [operand.tensor for operand in op.operands if operand.name == saved.what]
            kept += [Kept(tensor.facts.memory, role, is_certain) for tensor in named]
    if op.name == "einsum" and not process.is_autocast(op.it):
        kept = [Kept(factor.facts.memory, "input", True) for factor in _kept_factors(op)]
    node.kept = kept
    node.frees = bool(row.frees) or not needing.isdisjoint(row.frees_when) or any(item.is_certain for item in kept)


def _kept_factors(op: Op) -> list[Tensor]:
    """Of an `einsum` of two tensors. One is only viewed, never copied, if each of its letters has a role of its own."""
    inputs, arrow, output = str(op.constant_or_none("equation")).replace(" ", "").partition("->")
    terms, factors = inputs.split(","), [operand.tensor for operand in op.operands]
    if not arrow or "." in inputs or op.others or not len(terms) == len(factors) == 2:
        return []
    kept = []
    for term, other, factor, partner in zip(terms, terms[::-1], factors, factors[::-1], strict=True):
        roles = {(letter in other, letter in output) for letter in term}
        if partner.grad.requires and len(roles - {(False, False)}) == len(term) and 1 not in partner.shape.dims:
            kept.append(factor)
    return kept


def _is_certain_here(op: Op, saved: Saved) -> bool:
    """Whether this call is clear of every exception that the table lists for the save."""
    tensors = [operand.tensor for operand in op.operands]
    saved_factor = [each.tensor for each in op.operands if each.name == saved.what and op.name == "matmul"]
    padding, mode = op.given("padding"), op.given("padding_mode")
    is_ruled_out = {
        "strided": all(tensor.facts.layout.is_contiguous for tensor in tensors),
        "batched": all(tensor.shape.rank in (0, 1, 2) for tensor in saved_factor or tensors),
        "padding": padding is None or (padding.types is not None and "builtins.str" not in padding.types),
        "padding_mode": mode is None or constant(mode) == "zeros",
    }
    is_labels = op.name == "cross_entropy" and saved.what == "target" and _are_labels(op.tensor("target"))
    return is_labels or _is_vector_norm(op) or (bool(saved.unless) and all(map(is_ruled_out.get, saved.unless)))


def _are_labels(target: Tensor | None) -> bool:
    return target is not None and target.facts.dtype == "int64" and target.shape.rank == 1


def _is_vector_norm(op: Op) -> bool:
    """Only the norms of matrices, and a cast, take another way than the kernel that keeps its input and result."""
    if op.name != "norm" or op.call.partial or op.given("dtype") is not None:
        return False
    order = op.given("p", "ord")
    is_number = isinstance(order, Plain) and order.kind in ("int", "float")
    return order is None or (is_number and ("linalg" not in op.api or type(op.constant_or_none("dim")) is int))


def keep_before_write(op: Op, node: Node, time: int) -> None:
    """An in-place op saves its other operands first, so its own write spoils one that shares the target's memory."""
    storage = op.operands[0].tensor.facts.memory.only
    spoiled = [kept for kept in node.kept if kept.role == "input" and storage and kept.memory.only is storage]
    if spoiled and op.name in ("mul", "div"):
        earlier = Node(node.name, node.at, node.parents, node.path)
        earlier.born, earlier.kept = time, spoiled
        node.parents = [*node.parents, earlier]
