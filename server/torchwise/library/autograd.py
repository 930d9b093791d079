"""Builds the graph as ops run, applies in-place writes to it, and runs backward over it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torchwise.engine.conditions import condition_of
from torchwise.engine.containers import leaves
from torchwise.engine.heap import Path, now
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.values import FALSE, NONE, TRUE, Call, Unknown, Value, is_none
from torchwise.library import process
from torchwise.library.events import Backward, Written
from torchwise.library.facts import graph
from torchwise.library.facts.graph import Cut, Grad, Node
from torchwise.library.facts.memory import Memory, Write
from torchwise.library.hints import as_tensor
from torchwise.library.ops.op import Op
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor


class Freed(NamedTuple):
    call: Call
    path: Path
    time: int
    nodes: Sequence[Node]
    """All that the pass went through."""


def derived(it: Interpreter, name: str, at: Place, inputs: Sequence[Grad], has_unknown: bool = False) -> Grad:
    """The grad state of a differentiable op's result."""
    mode = process.grad_mode(it)
    tracked = [grad for grad in inputs if grad.requires and grad.node]
    if mode is False:
        cut = Cut(it.contexts.get("grad_at", at), "no_grad", True) if tracked else None
        return Grad(False, cut=cut or next((grad.cut for grad in inputs if grad.cut), None))
    if not tracked:
        if has_unknown or any(grad.requires is not False for grad in inputs):
            return graph.UNKNOWN
        return next((Grad(False, cut=grad.cut) for grad in inputs if grad.cut), graph.NO_GRAD)
    if mode is None:
        return graph.UNKNOWN
    surest = min(tracked, key=lambda grad: ("", "weights", "input").index(grad.assumed))
    node = Node(name, at, [grad.node for grad in tracked if grad.node], it.path)
    return Grad(True, node, surest.at, assumed=surest.assumed)


def cut(grad: Grad, name: str, at: Place, is_deliberate: bool = False) -> Grad:
    return Grad(False, cut=Cut(at, name, is_deliberate) if grad.requires else grad.cut)


def as_view(grad: Grad, source: Tensor) -> Grad:
    outer = source.grad
    return grad._replace(base=outer.base or source, split_at=grad.split_at or outer.split_at)


def write(
    it: Interpreter,
    target: Value,
    memory: Memory,
    how: str,
    at: Place,
    source: Place | None = None,
    op: Op | None = None,
    value: Value | None = None,
    is_certain: bool = True,
) -> Write:
    is_versioned = memory.is_versioned and isinstance(target, Tensor)
    record = Write(at, how, source, now(), it.path, is_versioned, is_certain, op.layer if op else None)
    it.emit(Written(record, target, memory, op, value))
    for storage, conditions in memory.storages:
        guarded = Write(at, how, source, record.time, {**it.path, **conditions}, is_versioned, is_certain, record.layer)
        it.heap.append(storage, "writes", guarded if conditions else record)
    return record


def rebase(it: Interpreter, target: Tensor, result: Grad) -> None:
    """After an in-place op, the target and whatever it is a view of depend on that op."""
    old = target.grad
    if process.grad_mode(it) is False or (result.requires is False and old.requires is False):
        return
    base = old.base if isinstance(old.base, Tensor) else None
    if old.is_leaf or (base is not None and base.grad.is_leaf) or old.split_at:
        return  # it raised
    target.change(it, grad=result._replace(base=base, is_retained=old.is_retained))
    if base is not None:
        whole = derived(it, "write", result.node.at, [base.grad, result]) if result.node else graph.UNKNOWN
        base.change(it, grad=whole._replace(is_retained=base.grad.is_retained))
    elif len(target.facts.memory.storages) > 1:
        target.change(it, grad=result if result.requires else graph.UNKNOWN)


def _reached(it: Interpreter, root: Tensor) -> list[tuple[Node, Path]]:
    node = root.grad.node
    nodes = list(graph.walk(node, it.path)) if node else []
    it.steps += len(nodes) // 16
    return nodes


def assume_backward(it: Interpreter, result: Tensor, at: Place) -> None:
    if result.grad.requires:
        it.emit(Backward(at, result, _reached(it, result), None))


@function("torch.Tensor.backward")
def _backward(it: Interpreter, call: Call) -> Value:
    root = as_tensor(it, call.arg(0))
    if root is None:
        return NONE
    nodes, is_whole = _reached(it, root), not call.partial and call.get(4, "inputs") is None
    it.emit(Backward(call.at, root, nodes, call, is_whole))
    retain = call.arg(2, "retain_graph", default=NONE)
    keeps = condition_of(it, call.arg(3, "create_graph", default=FALSE) if is_none(retain) else retain).truth
    if keeps is False:
        it.heap.write(root, "spent", TRUE)
    it.heap.write(it.state, "backward ran", TRUE)
    time, visited = now(), [node for node, _ in nodes]
    for node, conditions in nodes:
        if isinstance(node.leaf, Tensor):
            it.heap.write(node.leaf, "has grad", TRUE)
        elif node.frees and keeps is False and is_whole:
            it.heap.append(node, "freed", Freed(call, conditions, time, visited))
    return NONE


@function("torch.autograd.grad", "torch.autograd.backward")
def _grad(it: Interpreter, call: Call) -> Value:
    for output in leaves(call.arg(0, "outputs", "tensors")):
        if root := as_tensor(it, output):
            it.emit(Backward(call.at, root, _reached(it, root), call, is_whole=False))
    return Unknown()
