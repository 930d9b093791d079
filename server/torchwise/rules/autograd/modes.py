"""What a rule may assume about grad mode and grad flags."""

from __future__ import annotations

from torchwise.engine.events import AttributeStored
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import constant
from torchwise.library import process
from torchwise.library.autograd import has_run_backward
from torchwise.library.facts.graph import Grad
from torchwise.library.nn.members import ASSUMED_MODE
from torchwise.library.tensor import Tensor
from torchwise.rules.rule import Judge


def is_grad_on(judge: Judge, grad: Grad) -> bool:
    """Weights prove nothing outside `forward`, or in its branch for evaluation: the caller may use `no_grad()`."""
    if not grad.requires or grad.assumed == "input" or process.grad_mode(judge.it) is not True:
        return False
    it = judge.it
    is_own_mode = it.entry is None or (getattr(it.entry, "name", "") == "forward" and not is_for_evaluation(it))
    return not grad.assumed or is_own_mode or has_run_backward(it)


def is_for_evaluation(it: Interpreter) -> bool:
    """Whether the present path is one that the module under analysis takes only after `eval()`."""
    return it.path.get(it.memo.get(ASSUMED_MODE)) is False


def is_already_so(event: AttributeStored) -> bool:
    """For a failed attempt to set `requires_grad`: whether the tensor has the wanted flag anyway."""
    wanted, target = constant(event.value), getattr(event.at.node, "value", None)
    if getattr(target, "attr", "") == "data":
        return wanted is True  # weights start out trainable
    return isinstance(event.owner, Tensor) and isinstance(wanted, bool) and event.owner.grad.requires is wanted
