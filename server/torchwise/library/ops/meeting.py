"""The device of an op's result, and which operands cannot work together."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.scalars import Plain
from torchwise.library.events import Agreed, DevicesMeet
from torchwise.library.facts.device import REPLICA, UNKNOWN, Device, How
from torchwise.library.ops.op import Op, Operand


def _standing(operand: Operand) -> int:
    """The operand with the least standing is the one out of place."""
    device = operand.tensor.facts.device
    if device.is_cpu:
        return 0
    if device.is_gpu:
        return 4 if device.index == REPLICA else 1 if device.origin and device.origin.is_literal else 3
    return 2 + device.is_chosen


def _is_known(op: Op, device: Device) -> bool:
    return device.kind != "unknown" and not device.is_excluded_by(op.it.path)


def meet(op: Op, operands: Sequence[Operand], allows_scalars: bool, written: Operand | None = None) -> Device:
    """`allows_scalars` lets CPU tensors without dimensions join any device, unless they are `written` to."""
    if len(operands) == 1 and all(isinstance(value, Plain) for _, value in op.others):
        return operands[0].tensor.facts.device
    bound = [
        operand
        for operand in operands
        if operand is written
        or (operand.name == "weight" and op.name == "cross_entropy")  # one for each class, whatever is known of it
        or not (allows_scalars and operand.tensor.facts.device.is_cpu and not operand.tensor.shape.has_dimensions)
    ]
    known = sorted((operand for operand in bound if _is_known(op, operand.tensor.facts.device)), key=_standing)
    if (
        len(operands) > 1
        and len({operand.tensor.facts.device.kind for operand in operands}) == 1
        and not op.others
        and operands[0].tensor.facts.device.kind in ("cpu", "cuda")
    ):
        op.it.emit(Agreed(op.at))
    if not known:
        is_certain = len(bound) == 0 and bool(operands) and all(isinstance(value, Plain) for _, value in op.others)
        return operands[0].tensor.facts.device if is_certain else UNKNOWN
    stray, other = known[0], known[-1]
    low, high = stray.tensor.facts.device, other.tensor.facts.device
    if low.is_gpu and high.is_gpu and low.same(high) is not False:
        other = next((operand for operand in known if low.same(operand.tensor.facts.device) is False), other)
        high = other.tensor.facts.device
    if low.same(high) is False or (high.follows and not low.follows):
        op.it.emit(DevicesMeet(op, stray, other))
        is_meant = low.how is How.PLACED and high.follows and high.how is not How.PLACED  # both are on the CPU
        return high if (low.is_cpu and not is_meant) or (low.is_gpu and high.is_chosen) else UNKNOWN
    if high.is_cpu:  # keep the origin that says the most
        return next(
            (device for operand in known if (device := operand.tensor.facts.device).how is not How.WEIGHTS), high
        )
    return high
