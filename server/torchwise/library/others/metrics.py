"""The states that a subclass of TorchMetrics' `Metric` declares."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import NONE, constant
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.library.facts.device import UNKNOWN, Device, How, Origin
from torchwise.library.hints import Hint, set_hint
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor, unknown_tensor
from torchwise.library.unseen.inputs import device_if_tensor


def add_state(it: Interpreter, metric: Symbolic, call: Call) -> Value:
    """A tensor moves with its metric, as a buffer does. A list holds what `update` appends, wherever that is."""
    name, default = constant(call.get(0, "name")), call.get(1, "default")
    state = metric.attribute(it, name, call.at) if isinstance(name, str) and isinstance(default, Tensor) else None
    if isinstance(state, Symbolic):
        device = Device("follows", None, Origin(How.WEIGHTS, call.at), "the metric's states", is_chosen=True)
        set_hint(it, state, Hint(device, is_array=True))
    return NONE


@function("torchmetrics.utilities.data.dim_zero_cat", "torchmetrics.utilities.dim_zero_cat")
def _joined(it: Interpreter, call: Call) -> Value:
    """It takes a list of tensors, or a tensor that is joined already."""
    device = device_if_tensor(it, call.arg(0, "x").current(it))
    return unknown_tensor(call.at, device=UNKNOWN if device.is_cpu else device)
