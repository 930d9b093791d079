"""Learning-rate schedulers."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.heap import Learned
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import NONE
from torchwise.engine.values import Unknown, Value
from torchwise.library.methods import method
from torchwise.library.optim import OPTIONS, hand_over
from torchwise.library.registry import REGISTRY

_PACKAGE = "torch.optim.lr_scheduler"
SCHEDULER, PLATEAU, ONE_CYCLE = (f"{_PACKAGE}.{name}" for name in ("LRScheduler", "ReduceLROnPlateau", "OneCycleLR"))
_NAMES = (
    "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialLR", "LambdaLR",
    "LinearLR", "MultiStepLR", "MultiplicativeLR", "OneCycleLR", "PolynomialLR", "ReduceLROnPlateau", "StepLR",
)  # fmt: skip
WITH_WARMUP = tuple(f"get_{kind}_schedule_with_warmup" for kind in ("linear", "cosine", "polynomial_decay"))

REGISTRY.classes[SCHEDULER] = NativeClass(SCHEDULER)
REGISTRY.aliases[f"{_PACKAGE}._LRScheduler"] = SCHEDULER
for _name in _NAMES:
    REGISTRY.classes[f"{_PACKAGE}.{_name}"] = NativeClass(f"{_PACKAGE}.{_name}", REGISTRY.classes[SCHEDULER])
for _name in WITH_WARMUP:  # they are functions that give a `LambdaLR`
    REGISTRY.classes[f"transformers.{_name}"] = NativeClass(f"transformers.{_name}", REGISTRY.classes[SCHEDULER])
    REGISTRY.aliases[f"transformers.optimization.{_name}"] = f"transformers.{_name}"


@method("__init__", owner=SCHEDULER)
def _attach(it: Interpreter, scheduler: Instance, call: Call) -> Value:
    it.heap.write(scheduler, OPTIONS, Learned(call.without_receiver()))
    it.heap.write(scheduler, "optimizer", call.arg(1, "optimizer"))
    return NONE


method("step", owner=SCHEDULER)(lambda it, scheduler, call: NONE)
method("state_dict", "load_state_dict", "__getattr__", owner=SCHEDULER)(lambda it, scheduler, call: Unknown())
method("__forget__", owner=SCHEDULER)(hand_over)
