"""Calls of a symbolic value, or of a method on one."""

from __future__ import annotations

import ast
from dataclasses import replace

from torchwise.engine.classes import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import NONE, Call, Plain, Unknown, Value, constant
from torchwise.library import process, table
from torchwise.library.events import DevicesMeet
from torchwise.library.facts.device import Device, How, Origin
from torchwise.library.hints import Hint, hint, prove, set_hint
from torchwise.library.nn.members import is_module, weights_device
from torchwise.library.nn.state import symbolic_module_call
from torchwise.library.ops.moves import placed, read_target, vague_device
from torchwise.library.ops.op import Op, Operand
from torchwise.library.tensor import Tensor, unknown_facts
from torchwise.library.unseen.parameters import project_uses_torch, uses_torch
from torchwise.library.unseen.usage import usage_of_value

_SHARED_WITH_MODULES = frozenset({"to", "cuda", "cpu", "float", "double", "half", "type", "requires_grad_"})
_TORCH_ONLY = frozenset({
    "view_as", "permute", "unsqueeze", "contiguous", "detach", "dim", "numel", "expand_as", "backward", "long", "clamp",
    "masked_fill", "type_as", "chunk", "unbind", "topk", "softmax", "sigmoid", "log_softmax", "narrow", "index_select",
    "t", "numpy", "bmm", "mm", "repeat_interleave", "unfold", "unflatten", "int", "bool", "byte", "reshape_as",
    "is_contiguous", "relu", "tanh",
})  # fmt: skip
"""Methods that no array, data frame or container has. Nor do they have `new_*` and in-place methods."""
_UNMISTAKABLE = frozenset({"topk", "unsqueeze", "permute", "contiguous", "expand_as", "masked_fill", "numel"})
_TORCH_ONLY_WITH_ARGUMENTS = frozenset({"size", "view", "expand", "new", "gather"})
_ARRAY_METHODS = frozenset({"reshape", "transpose", "squeeze", "flatten", "mean", "argmax", "repeat", "cumsum", "std"})
_MAY_GIVE_TUPLES = frozenset({"max", "min", "sort", "split"})


def call_symbolic(it: Interpreter, callee: Symbolic, call: Call) -> Value:
    receiver, name = callee.parent, callee.step[1:]
    if receiver is None or not callee.step.startswith(".") or receiver.label == "self":
        return _call_of_model(it, callee, call)
    known = hint(it, receiver)
    if not known.is_plain and _proves_tensor(name, call, known) and _may_be_torch(it, name):
        return _call_on_tensor(it, prove(it, receiver), name, call)
    if name in _SHARED_WITH_MODULES:
        return _move(it, receiver, name, call)
    special = symbolic_module_call(it, receiver, name, call)
    if special is not None:
        return special
    if name in ("item", "tolist"):
        return Plain() if name == "item" else Unknown()
    result = receiver.derive("()", call.at)
    if name in ("parameters", "buffers"):
        return set_hint(it, result, Hint(replace(known.device, is_chosen=True), holds_arrays=True))
    if name in ("values", "clone", "copy") or name in _ARRAY_METHODS:
        return set_hint(it, result, Hint(known.device, known.is_array or name in _ARRAY_METHODS))
    if not known.is_array:
        return _call_of_model(it, callee, call)
    if not table.exists(f"torch.Tensor.{name}"):
        return Unknown()
    return set_hint(it, result, Hint(known.device, name not in _MAY_GIVE_TUPLES or not call.values()))


def _may_be_torch(it: Interpreter, method: str) -> bool:
    """A file that only works on tensors need not import torch, but then a short name could be anyone's."""
    return uses_torch(it) or (method in _UNMISTAKABLE and project_uses_torch(it))


def _proves_tensor(name: str, call: Call, known: Hint) -> bool:
    if known.is_activation and known.is_array:
        return table.exists(f"torch.Tensor.{name}")
    if not table.exists(f"torch.Tensor.{name}") or any(isinstance(constant(value), str) for value in call.args):
        return False
    if name in _TORCH_ONLY_WITH_ARGUMENTS:
        return bool(call.args or call.spread) or (name == "size" and known.is_array)
    if name in ("transpose", "flatten") and len(call.args) == 2:  # NumPy's transpose names every axis
        return {constant(value) for value in call.args} != {0, 1}
    if name in _SHARED_WITH_MODULES:
        return known.is_array
    is_named = name in _TORCH_ONLY or name.endswith("_") or name.startswith("new_")
    return is_named or "dim" in call.kwargs or "keepdim" in call.kwargs


def _call_on_tensor(it: Interpreter, tensor: Tensor, name: str, call: Call) -> Value:
    node = call.at.node
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        it.note_api(node.func, f"torch.Tensor.{name}")
        call.sources = [(tensor, node.func.value), *call.sources]
    return tensor.attribute(it, name, call.at).call(it, call)


def _move(it: Interpreter, receiver: Symbolic, name: str, call: Call) -> Value:
    known, target = hint(it, receiver), None if name == "requires_grad_" else read_target(it, name, call)
    device = known.device
    if target is not None and target.device is not None:
        device = placed(it, call, receiver, target.device)
        device = vague_device(known.device, target) if target.is_vague else device
        if call.at.is_discarded and name in ("to", "cuda", "cpu"):
            # Right for a module, and a mistake for a tensor. Which it is may show later.
            it.heap.append(receiver, "moved", (call.at, known.device, device))
    return set_hint(it, receiver.derive("()", call.at), known._replace(device=device, is_activation=False))


def _call_of_model(it: Interpreter, callee: Symbolic, call: Call) -> Value:
    """What takes a tensor and is not a known function is most likely a layer, whose result stays with its input."""
    _check_fresh_input(it, callee, call)
    found = [_device_if_array(it, value) for value in call.values()]
    device = next((device for device in found if device and (device.follows or device.is_gpu)), None)
    is_tracked = _owner(it, callee) is not None and _is_tracked(it, call.arg(0, default=NONE))
    it.forget(*call.values())
    result = callee.derive("()", call.at, f"{callee.label}(…)")
    if device is None:
        is_of_model = usage_of_value(callee.parent if callee.step == ".forward" and callee.parent else callee).is_module
        known = Hint(hint(it, callee).device, is_array=True) if is_of_model else _of_own_layer(it, callee, call)
        return set_hint(it, result, known)
    is_model = hint(it, callee).device.how is How.PLACED or usage_of_value(callee).is_module
    is_model |= callee.parent is None and _was_just_moved(device, call.arg(0, default=NONE))
    if device.follows and not is_model and device.how is How.PLACED:  # it may as well give an array
        device = device.from_(Origin(How.ARGUMENT, call.at))
    if not device.follows:
        device = Device("follows", None, Origin(How.ARGUMENT, call.at), "its input", is_chosen=True)
    device = replace(device, is_chosen=device.is_chosen and is_model)
    return set_hint(it, result, Hint(device, is_array=True, is_tracked=is_tracked))


def _was_just_moved(device: Device, given: Value) -> bool:
    """As a batch is for a model."""
    return device.origin is not None and device.how is How.PLACED and getattr(given, "at", None) == device.origin.at


def _is_tracked(it: Interpreter, given: Value) -> bool:
    given = given.current(it)
    if process.grad_mode(it) is False:
        return False
    if isinstance(given, Symbolic):
        return hint(it, given).is_activation or hint(it, given).is_tracked
    return isinstance(given, Tensor) and given.grad.requires is True


def _owner(it: Interpreter, callee: Symbolic) -> Instance | None:
    """Inside `forward`: the module, if this is one of its members."""
    module = it.frames[1].receiver if getattr(it.entry, "name", "") == "forward" and len(it.frames) > 1 else None
    if not isinstance(module, Instance) or not is_module(module):
        return None
    is_member = callee.root is module.stand_in or any(callee is value for _, value in module.attributes())
    return module if is_member else None


def _of_own_layer(it: Interpreter, callee: Symbolic, call: Call) -> Hint:
    """Inside `forward`, a member that is given activations gives a result beside the module's weights."""
    module, given = _owner(it, callee), call.arg(0, default=NONE).current(it)
    is_plain = isinstance(given, Plain) or (isinstance(given, Symbolic) and hint(it, given).is_plain)
    if module is None or is_plain or isinstance(given, Tensor):
        return Hint()
    return Hint(weights_device(module), is_array=True)


def _device_if_array(it: Interpreter, value: Value) -> Device | None:
    value = value.current(it)
    if isinstance(value, Symbolic):
        known = hint(it, value)
        return known.device if known.is_array or known.device.how is How.PLACED else None
    return value.facts.device if isinstance(value, Tensor) else None


def _check_fresh_input(it: Interpreter, model: Symbolic, call: Call) -> None:
    """A model that is passed in may be anywhere, so an input that is made on the spot has to follow it."""
    given, weights = call.get(0), hint(it, model).device
    is_model = model.root.label == model.label and usage_of_value(model.root).is_module
    if not isinstance(given, Tensor) or given.facts.device.how not in (How.FACTORY, How.HOST):
        return
    if weights.how is How.PLACED and weights.is_gpu:  # some models move their inputs, so nothing is certain
        weights = replace(weights, kind="follows", index=None, leader="the model's device", is_chosen=True)
    is_moved = weights.how is How.PLACED and model.step in ("()", "op")
    if weights.follows and (is_moved or (is_model and given.facts.device.how is How.FACTORY)):
        source = call.at.to(call.at.node.func) if isinstance(call.at.node, ast.Call) else None
        named = source if source and (is_moved or source.text == model.label) else model.root.at
        stray = Operand("input", given, call.source(given))
        other = Operand("model", Tensor(unknown_facts().but(device=weights), model.at), named)
        it.emit(DevicesMeet(Op(it, "forward", "", call, {}, operands=[stray, other]), stray, other))
