"""Optimizers and the gradient scaler."""

from __future__ import annotations

import re

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.dicts import Dict
from torchwise.engine.functions import Function
from torchwise.engine.heap import Learned, Log, entries, now
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, Const, Plain, constant
from torchwise.engine.sequences import List, Ordered
from torchwise.engine.values import MAX_ITEMS, Choice, Unknown, Value, contents, is_none, leaves
from torchwise.library import autograd
from torchwise.library.events import Optimized
from torchwise.library.methods import method
from torchwise.library.registry import REGISTRY
from torchwise.library.tensor import HAS_GRAD, Tensor
from torchwise.library.training.events import HandedOver, ParametersGiven

OPTIMIZER, SCALER = "torch.optim.Optimizer", "torch.amp.GradScaler"
CUDA_SCALER = "torch.cuda.amp.GradScaler"
HELD, IS_FUSED = ("held",), ("is fused",)
HOLDS_MORE = ("holds more",)
"""Set on an optimizer that may hold tensors which we have not seen."""
HAS_HOOKS = ("has hooks",)
"""Set on an optimizer whose steps run a function, which may clear the gradients."""
OPTIONS = ("options",)
"""The field with the call that built a scaler or a scheduler."""
_MOVES_DATA = re.compile(r"\.data(: \S+)? = .*\.(to|cuda|cpu|type|half|float|double|bfloat16)\(")
_NAMES = (
    "ASGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "Muon", "NAdam", "RAdam",
    "RMSprop", "Rprop", "SGD", "SparseAdam",
)  # fmt: skip
_OF_TRANSFORMERS = ("transformers.AdamW", "transformers.Adafactor")
"""Some releases write through `.data`, which like a fused step leaves the version counter alone."""

REGISTRY.classes[OPTIMIZER], REGISTRY.classes[SCALER] = NativeClass(OPTIMIZER), NativeClass(SCALER)
REGISTRY.classes.update(
    {f"torch.optim.{name}": NativeClass(f"torch.optim.{name}", REGISTRY.classes[OPTIMIZER]) for name in _NAMES}
)
for _api in _OF_TRANSFORMERS:
    REGISTRY.classes[_api] = NativeClass(_api, REGISTRY.classes[OPTIMIZER])
    REGISTRY.aliases[_api.replace(".", ".optimization.")] = _api
REGISTRY.classes[CUDA_SCALER] = NativeClass(CUDA_SCALER, REGISTRY.classes[SCALER])
REGISTRY.aliases.update({f"torch.optim.{name.lower()}.{name}": f"torch.optim.{name}" for name in _NAMES})
REGISTRY.aliases.update(
    {
        "torch.optim.optimizer.Optimizer": OPTIMIZER,
        "torch.GradScaler": SCALER,
        "torch.amp.grad_scaler.GradScaler": SCALER,
        "torch.cuda.amp.grad_scaler.GradScaler": CUDA_SCALER,
    }
)


def _is_stand_in(tensor: Tensor) -> bool:
    """Whether it stands for some tensor of a container, or for either of two."""
    node = tensor.grad.node
    return node is not None and node.leaf is not tensor


def _is_complete(given: Value, depth: int) -> bool:
    """Long lists, and dicts with unknown keys, keep only samples. A short list made from `parameters()` has all."""
    if isinstance(given, Ordered) and not given.items.exact:
        text = given.at.text if isinstance(given, List) else ""
        is_direct = text.endswith(".parameters()") and text.count("(") == 1
        if not is_direct and ("parameters()" not in text or len(given.items.values) >= MAX_ITEMS // 2):
            return False
    if isinstance(given, Tensor):
        return not _is_stand_in(given)
    if isinstance(given, Ordered | Dict | Choice):
        return depth > 0 and all(_is_complete(inner, depth - 1) for inner in contents(given))
    return isinstance(given, Plain)


def _hold(it: Interpreter, optimizer: Instance, call: Call, is_group: bool) -> Value:
    given = call.arg(1, "params", "param_group")
    held = [leaf for leaf in leaves(given) if isinstance(leaf, Tensor)]
    for tensor in held:
        it.emit(Optimized(tensor, call))
    it.heap.write(optimizer, HELD, Log((*entries(optimizer, HELD), *held)))
    if not held or not _is_complete(given, depth=4):
        it.heap.write(optimizer, HOLDS_MORE, Const(True))
    if "fused" in call.kwargs or call.partial or any(map(optimizer.is_a, _OF_TRANSFORMERS)):
        it.heap.write(optimizer, IS_FUSED, Const(True))
    if isinstance(step := optimizer.cls.lookup(it, "step"), Function):
        it.reads.unit(step.file, step.node.lineno)
        if "zero_grad(" in Place(step.file, step.node).text:
            it.heap.write(optimizer, HAS_HOOKS, Const(True))
    it.emit(ParametersGiven(optimizer, call, is_group))
    return NONE


method("__init__", owner=OPTIMIZER)(lambda it, optimizer, call: _hold(it, optimizer, call, is_group=False))
method("add_param_group", owner=OPTIMIZER)(lambda it, optimizer, call: _hold(it, optimizer, call, is_group=True))


def note_step(it: Interpreter, call: Call) -> None:
    it.heap.append(it.state, "steps", (now(), call.at))


@method("step", owner=OPTIMIZER)
def _step(it: Interpreter, optimizer: Instance, call: Call) -> Value:
    closure = call.get(1, "closure")
    loss = NONE if closure is None or is_none(closure) else closure.call(it, Call(call.at, []))
    note_step(it, call)
    for tensor in entries(optimizer, HELD):
        if HAS_GRAD in tensor.fields:
            memory = tensor.facts.memory._replace(is_versioned=IS_FUSED not in optimizer.fields)
            autograd.write(it, tensor, memory, "step", call.at)
    return loss


@method("__getattr__", owner=OPTIMIZER)
def _attribute(it: Interpreter, optimizer: Instance, call: Call) -> Value:
    """A group's list of tensors, and the tensors in it, can be changed from outside."""
    if constant(call.args[1]) == "param_groups":
        line = call.at.file.document.lines[call.at.span.line - 1]
        if any(word in line for word in ('"params"', "'params'", ".append(", ".extend(")):
            it.heap.write(optimizer, HOLDS_MORE, Const(True))
        if _MOVES_DATA.search(call.at.statement.text):
            it.forget(*entries(optimizer, HELD))
    return Unknown()


def hand_over(it: Interpreter, subject: Instance, call: Call) -> Value:
    it.emit(HandedOver(subject))
    return NONE


@method("zero_grad", owner=OPTIMIZER)
def _zero_grad(it: Interpreter, optimizer: Instance, call: Call) -> Value:
    """A step leaves a tensor without a gradient alone."""
    for tensor in entries(optimizer, HELD):
        it.heap.write(tensor, HAS_GRAD, None)
    return NONE


@method("register_step_pre_hook", "register_step_post_hook", owner=OPTIMIZER)
def _add_hook(it: Interpreter, optimizer: Instance, call: Call) -> Value:
    it.heap.write(optimizer, HAS_HOOKS, Const(True))
    return it.unknown_call(call.without_receiver())


method("load_state_dict", "state_dict", owner=OPTIMIZER)(lambda it, optimizer, call: Unknown())
method("update", "unscale_", "get_scale", "state_dict", "load_state_dict", "__getattr__", owner=SCALER)(
    lambda it, scaler, call: Unknown()
)
for _owner in (OPTIMIZER, SCALER):
    method("__forget__", owner=_owner)(hand_over)


@method("__init__", owner=SCALER)
def _configure(it: Interpreter, scaler: Instance, call: Call) -> Value:
    it.heap.write(scaler, OPTIONS, Learned(call.without_receiver()))
    return NONE


@method("scale", owner=SCALER)
def _scale(it: Interpreter, scaler: Instance, call: Call) -> Value:
    return call.arg(1, "outputs")


@method("step", owner=SCALER)
def _scaled_step(it: Interpreter, scaler: Instance, call: Call) -> Value:
    return call.arg(1, "optimizer").attribute(it, "step", call.at).call(it, Call(call.at, []))
