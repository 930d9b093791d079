"""Optimizers and the gradient scaler."""

from __future__ import annotations

from torchwise.engine.classes import Instance, NativeClass
from torchwise.engine.containers import leaves
from torchwise.engine.heap import Log, entries, now
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import NONE, Call, Const, Unknown, Value, is_none
from torchwise.library import autograd
from torchwise.library.events import Optimized
from torchwise.library.nn.module import method
from torchwise.library.registry import REGISTRY
from torchwise.library.tensor import Tensor

OPTIMIZER, SCALER = "torch.optim.Optimizer", "torch.amp.GradScaler"
HELD, IS_FUSED = ("held",), ("is fused",)
_NAMES = (
    "SGD",
    "Adam",
    "AdamW",
    "Adamax",
    "Adagrad",
    "Adadelta",
    "RMSprop",
    "NAdam",
    "RAdam",
    "ASGD",
    "Rprop",
    "LBFGS",
)

REGISTRY.classes[OPTIMIZER], REGISTRY.classes[SCALER] = NativeClass(OPTIMIZER), NativeClass(SCALER)
REGISTRY.classes.update(
    {f"torch.optim.{name}": NativeClass(f"torch.optim.{name}", REGISTRY.classes[OPTIMIZER]) for name in _NAMES}
)
REGISTRY.aliases.update(
    {"torch.optim.optimizer.Optimizer": OPTIMIZER, "torch.cuda.amp.GradScaler": SCALER, "torch.GradScaler": SCALER}
)


@method("__init__", "add_param_group", owner=OPTIMIZER)
def _hold(it: Interpreter, optimizer: Instance, call: Call) -> Value:
    held = [leaf for leaf in leaves(call.arg(1, "params", "param_group")) if isinstance(leaf, Tensor)]
    for tensor in held:
        it.emit(Optimized(tensor, call))
    it.heap.write(optimizer, HELD, Log((*entries(optimizer, HELD), *held)))
    if "fused" in call.kwargs or call.partial:
        it.heap.write(optimizer, IS_FUSED, Const(True))
    return NONE


def note_step(it: Interpreter, call: Call) -> None:
    it.heap.append(it.state, "steps", (now(), call.at))


@method("step", owner=OPTIMIZER)
def _step(it: Interpreter, optimizer: Instance, call: Call) -> Value:
    closure = call.get(1, "closure")
    loss = NONE if closure is None or is_none(closure) else closure.call(it, Call(call.at, []))
    note_step(it, call)
    for tensor in entries(optimizer, HELD):
        if "has grad" in tensor.fields:
            memory = tensor.facts.memory._replace(is_versioned=IS_FUSED not in optimizer.fields)
            autograd.write(it, tensor, memory, "step", call.at)
    return loss


method("zero_grad", "load_state_dict", "state_dict", "__getattr__", owner=OPTIMIZER)(
    lambda it, optimizer, call: Unknown()
)
method("__init__", "update", "unscale_", "state_dict", "load_state_dict", "__getattr__", owner=SCALER)(
    lambda it, scaler, call: Unknown()
)


@method("scale", owner=SCALER)
def _scale(it: Interpreter, scaler: Instance, call: Call) -> Value:
    return call.arg(1, "outputs")


@method("step", owner=SCALER)
def _scaled_step(it: Interpreter, scaler: Instance, call: Call) -> Value:
    return call.arg(1, "optimizer").attribute(it, "step", call.at).call(it, Call(call.at, []))
