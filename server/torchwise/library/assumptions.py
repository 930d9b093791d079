"""What we take the unseen caller of a function to pass, and to do with the result."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from torchwise.engine.classes import Instance
from torchwise.engine.containers import Tuple, leaves
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.sizes import fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Call, Number, Plain, Slice, Unknown, Value, constant, is_none
from torchwise.library import autograd, table
from torchwise.library.devices import DeviceValue, device_of, is_spelling, note_device_test
from torchwise.library.events import Escaped
from torchwise.library.facts import device as devices
from torchwise.library.facts.device import CPU, Device, How, Origin
from torchwise.library.facts.dtypes import DType
from torchwise.library.hints import Hint, hint, prove, set_hint, stand_in
from torchwise.library.nn.members import MODULE, is_module, settle
from torchwise.library.nn.state import symbolic_module_call
from torchwise.library.numpy.array import reversed_view
from torchwise.library.ops.moves import placed
from torchwise.library.tensor import Tensor
from torchwise.library.usage import Usage, usage_of
from torchwise.project import reads
from torchwise.project.module import ModuleFile

_IMPORTS_TORCH = r"(?m)^[ \t]*(?:import|from) .*(?:torch|Tensor)"
_TENSOR = re.compile(r"(?:\w+\.)*(?:Float|Long|Bool|Int)?Tensor")
_SHARED_WITH_MODULES = frozenset({"to", "cuda", "cpu", "float", "double", "half", "type", "requires_grad_"})
TORCH_ONLY = frozenset({
    "view", "view_as", "permute", "unsqueeze", "contiguous", "detach", "size", "dim", "numel", "expand", "expand_as",
    "backward", "long", "clamp", "masked_fill", "type_as", "chunk", "unbind", "gather", "topk", "softmax", "sigmoid",
    "log_softmax", "narrow", "index_select", "t", "numpy", "bmm", "mm", "repeat_interleave", "unfold", "unflatten",
    "int", "bool", "byte", "scatter_", "new", "reshape_as", "is_contiguous", "relu", "tanh",
})  # fmt: skip
"""Methods that no array, data frame or container has in this form. So are `new_*` and in-place methods."""
_ARRAY_METHODS = frozenset({"reshape", "transpose", "squeeze", "flatten", "mean", "argmax", "repeat", "cumsum", "std"})


class TorchAssumptions:
    def parameter(self, it: Interpreter, function: Place, parameter: ast.arg, owner: Value | None) -> Value:
        at, name = function.to(parameter), getattr(function.node, "name", "")
        usage = usage_of(function, parameter)
        if usage.annotation in ("int", "float", "str", "bool"):
            return Number(fresh(parameter.arg)) if usage.annotation == "int" else Plain(usage.annotation)
        is_module = isinstance(owner, Instance) and owner.is_a(MODULE)
        is_activation = is_module and name == "forward" and usage.position == 1 and not usage.is_tested
        device = Device("follows", leader=f"`{parameter.arg}`", origin=Origin(How.ARGUMENT, at))
        if _works_on_host(owner, name, is_module, usage):
            device = devices.UNKNOWN
        names_tensor = _TENSOR.search(usage.annotation) is not None
        holds_arrays = names_tensor and re.match(
            r"(?i)(optional\[)?(\w+\.)?(list|tuple|sequence|dict)", usage.annotation
        )
        is_array = not holds_arrays and (
            usage.is_array or is_activation and not usage.is_container or usage.is_optional_tensor
        )
        is_plain = not names_tensor and usage.is_plain
        value = Symbolic(parameter.arg, at)
        set_hint(it, value, Hint(device, bool(is_array) and not is_plain, bool(holds_arrays), is_plain, is_activation))
        return (
            prove(it, value)
            if _TENSOR.fullmatch(usage.annotation) and not usage.has_default and _uses_torch(it)
            else value
        )

    def attribute(self, it: Interpreter, value: Symbolic, name: str, at: Place) -> Value | None:
        known = hint(it, value)
        if name == "device":
            tensor_device = stand_in(it, value).facts.device
            return DeviceValue(
                tensor_device if known.is_array else device_of(it, value.derive("", at, f"{value.label}.device"))
            )
        if name in ("is_cuda", "get_device"):
            note_device_test(it)
        if name == "dtype":
            return DType(None) if _uses_torch(it) else None
        if name in ("shape", "ndim") and not known.is_plain and value.label != "self":
            set_hint(it, value, known._replace(is_array=True))
            return stand_in(it, value).attribute(it, name, at)
        return None

    def call(self, it: Interpreter, value: Symbolic, call: Call) -> Value:
        receiver, name = value.parent, value.step[1:]
        if receiver is None or not value.step.startswith(".") or receiver.label == "self":
            return self._call_of_unknown_model(it, value, call)
        known = hint(it, receiver)
        if _uses_torch(it) and not known.is_plain and _proves_tensor(name, call, known):
            tensor = prove(it, receiver)
            if isinstance(call.at.node, ast.Call) and isinstance(call.at.node.func, ast.Attribute):
                it.note_api(call.at.node.func, f"torch.Tensor.{name}")
                call.sources = [(tensor, call.at.node.func.value), *call.sources]
            return tensor.attribute(it, name, call.at).call(it, call)
        result = receiver.derive("()", call.at)
        if name in _SHARED_WITH_MODULES:
            return self._moved(it, receiver, name, call, result)
        special = symbolic_module_call(it, receiver, name, call)
        if special is not None:
            return special
        if name in ("item", "tolist"):
            return Plain() if name == "item" else Unknown()
        if name in ("parameters", "buffers", "values", "clone") or name in _ARRAY_METHODS:
            device = replace(known.device, is_chosen=True) if name == "parameters" else known.device
            return set_hint(it, result, Hint(device, known.is_array or name in _ARRAY_METHODS))
        if known.is_array:
            keeps = table.exists(f"torch.Tensor.{name}") and name not in ("max", "min", "sort", "split")
            return (
                set_hint(it, result, Hint(known.device, keeps or not (call.args or call.kwargs)))
                if table.exists(f"torch.Tensor.{name}")
                else Unknown()
            )
        return self._call_of_unknown_model(it, value, call)

    def _moved(self, it: Interpreter, receiver: Symbolic, name: str, call: Call, result: Symbolic) -> Value:
        known, target = hint(it, receiver), call.get(0, "device")
        if name == "to" and isinstance(target, Tensor):
            device = target.facts.device
        elif name == "to" and target is not None and not isinstance(target, DType):
            is_device = isinstance(target, DeviceValue | Symbolic) or is_spelling(target)
            device = device_of(it, target) if is_device else devices.UNKNOWN
            if isinstance(target, Symbolic) and not usage_says_device(target):
                device = known.device if known.device.follows else devices.UNKNOWN
                it.memo[receiver.root, "was moved"] = True
                return (
                    set_hint(it, result, known._replace(device=device, is_activation=False))
                    if not call.at.is_discarded
                    else self._discard(it, receiver, call, devices.UNKNOWN, result)
                )
        elif name in ("cuda", "cpu"):
            device = CPU if name == "cpu" else Device("cuda", leader="?" if call.args or call.kwargs else "")
        else:
            device = devices.UNKNOWN if name == "type" else known.device
            return set_hint(it, result, known._replace(device=device, is_activation=False))
        device = placed(it, call, receiver, device)
        if call.at.is_discarded:
            return self._discard(it, receiver, call, device, result)
        return set_hint(it, result, known._replace(device=device, is_activation=False))

    def _discard(self, it: Interpreter, receiver: Symbolic, call: Call, device: Device, result: Value) -> Value:
        """Right for a module, and a mistake for a tensor: which it is may show later."""
        it.heap.append(receiver, "moved", (call.at, hint(it, receiver).device, device))
        return result

    def _call_of_unknown_model(self, it: Interpreter, callee: Symbolic, call: Call) -> Value:
        """What takes a tensor and is not a known function is most likely a layer, whose result stays with its input."""
        found = [self._device_if_array(it, value) for value in call.values()]
        device = next((device for device in found if device and (device.follows or device.is_gpu)), None)
        it.forget(*call.values())
        result = callee.derive("()", call.at, f"{callee.label}(…)")
        if device is None:
            return set_hint(it, result, Hint())
        origin = Origin(How.ARGUMENT, call.at)
        leader = device.leader if device.follows else f"`{callee.label}`"
        return set_hint(
            it, result, Hint(Device("follows", None, origin, leader), is_array=callee.step in ("", "iter", "[]"))
        )

    def _device_if_array(self, it: Interpreter, value: Value) -> Device | None:
        value = value.current(it)
        if isinstance(value, Symbolic):
            known = hint(it, value)
            return known.device if known.is_array or known.device.how is How.PLACED else None
        return value.facts.device if isinstance(value, Tensor) else None

    def item(self, it: Interpreter, value: Symbolic, index: Value, at: Place) -> Value | None:
        known = hint(it, value)
        parts = index.items.values if isinstance(index, Tuple) else (index,)
        if any(isinstance(part, Tensor) for part in parts) and known.is_array:
            return prove(it, value).item(it, index, at)
        if isinstance(index, Tuple) and any(
            isinstance(part, Slice) or is_none(part) or constant(part) is ... for part in parts
        ):
            set_hint(it, value, known._replace(is_array=True))
            if _is_surely_tensor(value, known):
                return prove(it, value).item(it, index, at)
            return reversed_view(index, at) or set_hint(it, value.derive("[]", at), Hint(known.device, True))
        if isinstance(constant(index), str) and known.is_array:
            set_hint(it, value, known._replace(is_array=False))
        return None

    def set_item(self, it: Interpreter, value: Symbolic, index: Value, item: Value, at: Place) -> bool:
        parts = index.items.values if isinstance(index, Tuple) else (index,)
        is_tensor = any(isinstance(part, Tensor) for part in parts) and hint(it, value).is_array
        if is_tensor:
            prove(it, value).set_item(it, index, item, at)
        return is_tensor or isinstance(index, Tuple)

    def operate(
        self, it: Interpreter, value: Symbolic, operator: str, other: Value, result: Symbolic, at: Place
    ) -> Value:
        hints = [hint(it, side) for side in (value, other) if isinstance(side, Symbolic)]
        leader = next((known for known in hints if known.is_array), hints[0])
        is_plain = all(known.is_plain for known in hints)
        return set_hint(it, result, Hint(leader.device, leader.is_array, False, is_plain))

    def merge(self, it: Interpreter, value: Symbolic, other: Value) -> Value | None:
        if is_none(other):
            return None
        known = hint(it, value)
        theirs = hint(it, other) if isinstance(other, Symbolic) else known._replace(is_array=False)
        device = known.device if known.device.kind == theirs.device.kind != "cuda" else devices.UNKNOWN
        merged = Hint(device, known.is_array and theirs.is_array, False, known.is_plain and theirs.is_plain)
        return set_hint(it, value.derive("op", value.at), merged)

    def constructed(self, it: Interpreter, instance: Instance, at: Place) -> None:
        if instance.is_a(MODULE):
            settle(it, instance)

    def is_relevant(self, it: Interpreter, file: ModuleFile, call: Call) -> bool:
        has_models = any(isinstance(value, Tensor | Instance) for value in call.values()[1:])
        return (
            has_models
            or file is it.file
            or it.reads.ask(reads.file_matches, file.path, _IMPORTS_TORCH)
            or isinstance(call.get(0), Tensor)
            or is_module(call.get(0))
        )

    def may_move(self, value: Value) -> bool:
        return any(
            isinstance(leaf, Instance) and leaf.is_a(MODULE) or isinstance(leaf, Tensor) for leaf in leaves(value)
        )

    def returned(self, it: Interpreter, result: Value, function: Place) -> None:
        for leaf in leaves(result.current(it)):
            if isinstance(leaf, Tensor):
                autograd.assume_backward(it, leaf, function)
                it.emit(Escaped(leaf))


def usage_says_device(value: Symbolic) -> bool:
    if value.step == ".device":
        return True
    function = value.at.parent and value.at.parent.parent
    return isinstance(value.at.node, ast.arg) and function is not None and usage_of(function, value.at.node).is_device


def _is_surely_tensor(value: Symbolic, known: Hint) -> bool:
    function = isinstance(value.at.node, ast.arg) and value.at.parent and value.at.parent.parent
    return known.is_activation or bool(
        function and isinstance(value.at.node, ast.arg) and usage_of(function, value.at.node).is_tensor
    )


def _uses_torch(it: Interpreter) -> bool:
    return it.reads.ask(reads.file_matches, it.frame.file.path, _IMPORTS_TORCH)


def _works_on_host(owner: Value | None, method: str, is_module: bool, usage: Usage) -> bool:
    """Modules are built, and samples are loaded, transformed and collated, before anything is moved."""
    if isinstance(owner, Instance) and owner.is_a("torch.utils.data.Dataset"):
        return True
    return (is_module and method == "__init__") or method == "__getitem__" or "ndarray" in usage.annotation


def _proves_tensor(name: str, call: Call, known: Hint) -> bool:
    if not table.exists(f"torch.Tensor.{name}") or any(isinstance(constant(value), str) for value in call.args):
        return name in _SHARED_WITH_MODULES and known.is_activation
    if known.is_activation and known.is_array:
        return True
    if name in ("size", "view", "expand", "new", "gather"):
        return bool(call.args or call.spread) or (name == "size" and known.is_array)
    if name in ("transpose", "repeat", "flatten") and len(call.args) == 2:
        return sorted(map(str, map(constant, call.args))) != ["0", "1"] and name != "repeat"
    is_in_place = name.endswith("_") and name not in _SHARED_WITH_MODULES
    return (
        name in TORCH_ONLY or is_in_place or name.startswith("new_") or "dim" in call.kwargs or "keepdim" in call.kwargs
    )
