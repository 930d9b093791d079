"""What is known of a gradient scaler."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.heap import learned
from torchwise.engine.instances import Instance
from torchwise.engine.scalars import TRUE, Const, constant
from torchwise.engine.values import Value
from torchwise.library.optim import CUDA_SCALER, OPTIONS


def is_enabled(scaler: Value | None) -> bool | None:
    """One for a GPU turns itself off on a machine without one, so only one for the CPU is certainly on."""
    options: Call | None = learned(scaler, OPTIONS) if isinstance(scaler, Instance) else None
    if options is None or not isinstance(scaler, Instance):
        return None
    is_for_cuda = scaler.is_a(CUDA_SCALER)
    flag = options.arg(4 if is_for_cuda else 5, "enabled", default=TRUE)
    if not isinstance(flag, Const):
        return None
    if not flag.value:
        return False
    return True if not is_for_cuda and constant(options.get(0, "device")) == "cpu" else None
