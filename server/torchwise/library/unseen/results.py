"""What can be said of a value that comes from code we cannot see, should it prove to be a tensor."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import partial

from torchwise.engine.assignment import assign
from torchwise.engine.calls import Builtin, Call
from torchwise.engine.heap import Holder
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, constant
from torchwise.engine.scopes import Scope
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Unknown, Value
from torchwise.library import process
from torchwise.library.facts.device import CPU, Device, How, Origin
from torchwise.library.hints import Hint, hint, set_hint
from torchwise.library.ops.moves import read_target
from torchwise.library.registry import getter
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name

_TENSOR_FUNCTIONS = ("torchvision.ops.", "torchaudio.functional.")
MOVED_MODEL = "moved model"
"""Where the statement `name.to(device)` put an unknown value, should that be called as a model."""


def somewhere(it: Interpreter, at: Place, device: Device, is_moved: bool = False) -> Symbolic:
    return set_hint(it, Symbolic("it", at).derive("op", at), Hint(device, is_moved=is_moved))


def or_default(it: Interpreter, part: Value, default: Value) -> Value:
    """A part of an unseen value that may lack it. A tensor as the default counts as one that is made for `None`."""
    if not isinstance(part, Symbolic):
        return Unknown()
    if isinstance(default, Tensor):
        return default.join(it, part, (("is", part, NONE), True))
    return part if default.is_none else Unknown()


def result_of_library(it: Interpreter, call: Call) -> Value:
    """A library's function that is given a tensor first gives its results on the same device."""
    first = call.arg(0).current(it)
    device = first.facts.device if isinstance(first, Tensor) else None
    if isinstance(first, Symbolic) and hint(it, first).is_array:
        device = hint(it, first).device
    it.forget(*call.values())
    if device is not None and device.is_gpu and _gives_tensors(it, call):
        return set_hint(it, somewhere(it, call.at, device), Hint(device, is_array=True))
    if device is None or not device.follows or _makes_other_kind(call):
        return Unknown()
    origin = device.origin if device.how is How.ARGUMENT else Origin(How.ARGUMENT, call.at)
    result = somewhere(it, call.at, replace(device, is_chosen=False, origin=origin))
    return set_hint(it, result, hint(it, result)._replace(is_array=_gives_tensors(it, call)))


def _makes_other_kind(call: Call) -> bool:
    """A `LazyTensor` or a `SparseTensor` has the method names of a tensor, with other meanings."""
    name = (dotted_name(getattr(call.at.node, "func", call.at.node)) or "").rpartition(".")[2]
    return name.endswith("Tensor") and name[0].isupper()


def _gives_tensors(it: Interpreter, call: Call) -> bool:
    node = call.at.node
    name = dotted_name(node.func) if isinstance(node, ast.Call) else None
    function = it.quietly(lambda: it.evaluate(node.func)) if name and isinstance(node, ast.Call) else None
    return function is not None and (function.api or "").startswith(_TENSOR_FUNCTIONS)


def _move(name: str, it: Interpreter, call: Call) -> Value:
    target = read_target(it, name, call)
    if (name == "cpu" or constant(call.arg(0, "device")) == "cpu") and not call.at.is_discarded:
        return somewhere(it, call.at, CPU.from_(Origin(How.PLACED, call.at)), is_moved=True)
    if target.device is None or target.is_vague or not (target.device.is_gpu or target.device.follows):
        return Unknown()
    device = process.if_present(it, process.resolve(it, target.device).from_(Origin(How.PLACED, call.at)))
    if not call.at.is_discarded:
        return somewhere(it, call.at, device, is_moved=True)
    receiver = getattr(getattr(call.at.node, "func", None), "value", None)
    if receiver is not None and (label := _own_name(it, receiver)):
        model = Symbolic(label, call.at).derive("op", call.at)
        it.memo[model.root, MOVED_MODEL] = device
        it.quietly(lambda: assign(it, receiver, model))
    return Unknown()


def _own_name(it: Interpreter, node: ast.expr) -> str | None:
    """The text of a local variable, or of an attribute of `self`, which can then be given a better value."""
    holder: Value | Scope | None = it.frame.scope
    if isinstance(node, ast.Attribute):
        holder = it.frame.receiver if dotted_name(node.value) == "self" else None
    name = getattr(node, "id", None) or getattr(node, "attr", None)
    return dotted_name(node) if isinstance(holder, Holder) and type(holder.fields.get(name)) is Unknown else None


for _name in ("to", "cuda", "cpu"):
    getter(f"<unknown>.{_name}")(lambda it, at, name=_name: Builtin(partial(_move, name)))  # type: ignore[misc]
