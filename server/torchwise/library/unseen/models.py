"""Calls of a model or layer that we cannot see: an argument, or an attribute that was given to a constructor."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from torchwise.engine.classes import Instance
from torchwise.engine.containers import leaves
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import NONE, Call, Plain, Unknown, Value
from torchwise.library import process
from torchwise.library.events import DevicesMeet
from torchwise.library.facts.device import UNKNOWN, Device, How, Origin
from torchwise.library.hints import Hint, as_tensor, hint, set_hint
from torchwise.library.nn.members import SETTLED, is_module, weights_device
from torchwise.library.ops.op import Op, Operand
from torchwise.library.tensor import Tensor, unknown_facts
from torchwise.library.unseen.usage import usage_of_value
from torchwise.project import reads
from torchwise.project.bindings import dotted_name

_AS_MODULE = r"\b{}\.(?:train\(\)|eval\(\)|(?:named_)?parameters\(|(?:load_)?state_dict\()"


def call_model(it: Interpreter, callee: Symbolic, call: Call) -> Value:
    """What takes a tensor and is not a known function is most likely a layer, whose result stays with its input."""
    _check_fresh_input(it, callee, call)
    _check_loss_target(it, call)
    found = [_device_if_array(it, leaf) for value in call.values() for leaf in leaves(value)]
    device = next((device for device in found if device and (device.follows or device.is_gpu)), None)
    given, is_module_like = call.arg(0, default=NONE).current(it), _is_used_as_module(it, callee, call)
    is_tracked = _is_tracked(it, callee, given, is_module_like)
    it.forget(*call.values())
    result = callee.derive("()", call.at, f"{callee.label}(…)")
    if device is None:
        known = Hint(hint(it, callee).device, is_array=True) if is_module_like else _of_member(it, callee, given, call)
        return set_hint(it, result, known._replace(is_tracked=is_tracked))
    is_model = is_module_like or hint(it, callee).device.how is How.PLACED
    is_model |= callee.parent is None and _was_just_moved(device, given)
    if device.follows and not is_model and device.how is How.PLACED:  # it may as well give an array
        device = device.from_(Origin(How.ARGUMENT, call.at))
    if not device.follows:
        device = Device("follows", None, Origin(How.ARGUMENT, call.at), "its input", is_chosen=True)
    device = replace(device, is_chosen=device.is_chosen and is_model)
    return set_hint(it, result, Hint(device, is_array=True, is_tracked=is_tracked))


def _is_used_as_module(it: Interpreter, callee: Symbolic, call: Call) -> bool:
    """Whether the function does with this argument, or the file with this attribute, what only a module allows."""
    if usage_of_value(callee.parent if callee.step == ".forward" and callee.parent else callee).is_module:
        return True
    name = dotted_name(call.at.node.func) if isinstance(call.at.node, ast.Call) else None
    if name is None or not name.startswith("self."):
        return False
    pattern = _AS_MODULE.format(re.escape(name.removesuffix(".forward")))
    return name.endswith(".forward") or it.reads.ask(reads.file_matches, call.at.file.path, pattern)


def _was_just_moved(device: Device, given: Value) -> bool:
    """As a batch is for a model."""
    return device.origin is not None and device.how is How.PLACED and getattr(given, "at", None) == device.origin.at


def _is_tracked(it: Interpreter, callee: Symbolic, given: Value, is_module_like: bool) -> bool:
    """Inside `forward`, a member passes on its input's graph. Where backward is run, a model starts one."""
    if process.grad_mode(it) is False:
        return False
    if not _in_forward(it) or _owner(it, callee) is None:
        return is_module_like and it.entry is not None and ".backward(" in Place(it.file, it.entry).text
    if isinstance(given, Symbolic):
        return hint(it, given).is_activation or hint(it, given).is_tracked
    return given.grad.requires is True if isinstance(given, Tensor) else isinstance(given, Unknown)


def _in_forward(it: Interpreter) -> bool:
    return getattr(it.entry, "name", "") == "forward"


def _owner(it: Interpreter, callee: Symbolic) -> Instance | None:
    """The module whose method is under analysis, if this is one of its members."""
    module = it.memo.get(SETTLED)
    if not isinstance(module, Instance) or not is_module(module):
        return None
    root = callee.root
    is_given = isinstance(root.at.node, ast.arg) and getattr(root.at.statement.node, "name", "") == "__init__"
    is_member = is_given or root is module.stand_in or any(callee is value for _, value in module.attributes())
    return module if is_member else None


def _of_member(it: Interpreter, callee: Symbolic, given: Value, call: Call) -> Hint:
    """A module's member gives its result beside the module's weights, or outside `forward` beside its input."""
    module, known = _owner(it, callee), hint(it, given) if isinstance(given, Symbolic) else Hint()
    if known.is_plain or isinstance(given, Plain | Tensor):
        return Hint()
    if module is None:  # should what a plain object's member gives prove to be a tensor, it is beside the argument
        is_member = isinstance(call.at.node, ast.Call) and (dotted_name(call.at.node.func) or "").startswith("self.")
        return Hint(known.device) if is_member and known.device.how is How.ARGUMENT else Hint()
    if _in_forward(it):
        return Hint(weights_device(module), is_array=True)
    return Hint(known.device, is_array=True) if known.device.how is How.ARGUMENT else Hint()


def _device_if_array(it: Interpreter, value: Value) -> Device | None:
    value = value.current(it)
    if isinstance(value, Symbolic):
        known = hint(it, value)
        return known.device if known.is_array or known.device.how is How.PLACED else None
    return value.facts.device if isinstance(value, Tensor) else None


def _is_layer_of_owner(it: Interpreter, callee: Symbolic, call: Call, given: Tensor) -> bool:
    """Whether a module calls what its constructor was given, on a batch that it makes on the spot."""
    is_batch = given.facts.device.how is How.FACTORY and given.shape.has_dimensions and given.born > it.frame.scope.born
    written = dotted_name(call.at.node.func) if isinstance(call.at.node, ast.Call) else None
    is_attribute = written is not None and written.count(".") == 1 and written.startswith("self.")
    is_given = callee.parent is None and isinstance(callee.at.node, ast.arg)
    return is_batch and is_attribute and is_given and _owner(it, callee) is not None


def _check_loss_target(it: Interpreter, call: Call) -> None:
    """What takes a model's output and a target, and gives what backward starts from, needs them on one device."""
    if len(call.args) != 2 or call.kwargs or it.entry is None:
        return
    output, target = (value.current(it) for value in call.args)
    here, there = (_device_if_tensor(it, value) for value in (output, target))
    if not (here.is_gpu or (here.follows and here.is_chosen)) or there.how not in (How.BATCH, How.FACTORY):
        return
    statement = call.at.statement.node
    name = dotted_name(statement.targets[0]) if isinstance(statement, ast.Assign) else None
    is_loss = name and getattr(statement, "value", None) is call.at.node and f"{name}.backward(" in _around(it).text
    tensors = [as_tensor(it, value) for value in (output, target)] if is_loss and there.is_cpu else [None, None]
    if tensors[0] and tensors[1] and (there.how is How.BATCH or tensors[1].shape.has_dimensions):
        other, stray = (
            Operand("input", tensors[0], call.source(output)),
            Operand("target", tensors[1], call.source(target)),
        )
        it.emit(DevicesMeet(Op(it, "loss", "", call, {}, operands=[other, stray]), stray, other))


def _around(it: Interpreter) -> Place:
    function = it.frame.function
    return Place(it.frame.file, function.node if function else it.frame.file.tree)


def _device_if_tensor(it: Interpreter, value: Value) -> Device:
    if isinstance(value, Symbolic):
        return hint(it, value).device
    return value.facts.device if isinstance(value, Tensor) else UNKNOWN


def _check_fresh_input(it: Interpreter, model: Symbolic, call: Call) -> None:
    """A model that is passed in may be anywhere, so an input that is made on the spot has to follow it."""
    given, weights = call.get(0), hint(it, model).device
    is_model = model.root.label == model.label and usage_of_value(model.root).is_module
    if not isinstance(given, Tensor) or given.facts.device.how not in (How.FACTORY, How.HOST):
        return
    if weights.how is How.PLACED and weights.is_gpu:  # some models move their inputs, so nothing is certain
        weights = replace(weights, kind="follows", index=None, leader="the model's device", is_chosen=True)
    is_moved = weights.how is How.PLACED and model.step in ("()", "op")
    if not weights.follows and _is_layer_of_owner(it, model, call, given):
        weights, is_moved = weights_device(it.memo[SETTLED]), True
    if weights.follows and (is_moved or (is_model and given.facts.device.how is How.FACTORY)):
        source = call.at.to(call.at.node.func) if isinstance(call.at.node, ast.Call) else None
        named = source if source and (is_moved or source.text == model.label) else model.root.at
        stray = Operand("input", given, call.source(given))
        other = Operand("model", Tensor(unknown_facts().but(device=weights), model.at), named)
        it.emit(DevicesMeet(Op(it, "forward", "", call, {}, operands=[stray, other]), stray, other))
