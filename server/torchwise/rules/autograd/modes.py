"""What a rule may assume about grad mode and grad flags."""

from __future__ import annotations

from torchwise.engine.events import AttributeStored
from torchwise.engine.scalars import constant
from torchwise.library import process
from torchwise.library.autograd import has_run_backward
from torchwise.library.facts.graph import Grad
from torchwise.library.tensor import Tensor
from torchwise.rules.rule import Judge


def is_grad_on(judge: Judge, grad: Grad) -> bool:
    """Methods other than `forward` are often called under the caller's `no_grad()`, so their weights prove nothing."""
    if not grad.requires or grad.assumed == "input" or process.grad_mode(judge.it) is not True:
        return False
    is_own_mode = judge.it.entry is None or getattr(judge.it.entry, "name", "") == "forward"
    return not grad.assumed or is_own_mode or has_run_backward(judge.it)


def is_already_so(event: AttributeStored) -> bool:
    """For a failed attempt to set `requires_grad`: whether the tensor has the wanted flag anyway."""
    wanted, target = constant(event.value), getattr(event.at.node, "value", None)
    if getattr(target, "attr", "") == "data":
        return wanted is True  # weights start out trainable
    return isinstance(event.owner, Tensor) and isinstance(wanted, bool) and event.owner.grad.requires is wanted
