"""Sparse matrices, as far as their devices go."""

from __future__ import annotations

from functools import partial

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sequences import Ordered
from torchwise.engine.values import Value
from torchwise.library import process
from torchwise.library.facts.device import CPU, UNKNOWN, Device, How
from torchwise.library.facts.shape import Shape
from torchwise.library.numpy.array import Array
from torchwise.library.ops.apply import combine
from torchwise.library.ops.factories import device_for
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor, unknown_tensor

_PARTS = {
    "torch.sparse_coo_tensor": ("indices", "values"),
    "torch.sparse_csr_tensor": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc_tensor": ("ccol_indices", "row_indices", "values"),
    **{f"torch.sparse.{kind}Tensor": ("indices", "values") for kind in ("Float", "Double", "Long")},
}


def _part_device(part: Value) -> Device:
    if isinstance(part, Tensor):
        device = part.facts.device
        return CPU if device.is_cpu and device.how in (How.FACTORY, How.HOST) else device
    return CPU if isinstance(part, Ordered | Array) else UNKNOWN


def _assemble(api: str, it: Interpreter, call: Call) -> Value:
    """It is where all of its parts are. Moving one part alone mends nothing, so this call counts as the cause."""
    devices = [_part_device(call.arg(position, name).current(it)) for position, name in enumerate(_PARTS[api])]
    is_agreed = len({device.kind for device in devices}) == 1 and process.default_device(it) is CPU
    how = How.HOST if api.endswith("Tensor") else How.FACTORY  # the legacy classes take no GPU as `device`
    device = device_for(it, call, api, devices[-1] if is_agreed else UNKNOWN, how)
    return unknown_tensor(call.at, device=device, shape=Shape.unknown(has_dimensions=True))


@function("torch.sparse.mm")
def _multiply(it: Interpreter, call: Call) -> Value:
    return combine(it, "torch.sparse.mm", call, ("mat1", "mat2"))


for _api in _PARTS:
    function(_api)(partial(_assemble, _api))
