"""What a rule may assume about grad mode and grad flags."""

from __future__ import annotations

from torchwise.engine.events import AttributeStored
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import constant
from torchwise.engine.symbolic import Symbolic
from torchwise.library import process
from torchwise.library.autograd import has_run_backward
from torchwise.library.facts.graph import Grad
from torchwise.library.hints import WEIGHT
from torchwise.library.nn.members import ASSUMED_MODE
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.rules.rule import Judge

_MAY_FREEZE = (
    r"requires_grad(?:_\(| ?= ?)(?!True|\))|freeze|set_grad_enabled|\.detach_\("
    r"""|register_buffer\(\s*["'](?:weight|bias)"""
)


def is_grad_on(judge: Judge, grad: Grad) -> bool:
    """Weights prove nothing outside `forward`, or in its branch for evaluation: the caller may use `no_grad()`."""
    if not grad.requires or grad.assumed == "input" or process.grad_mode(judge.it) is not True:
        return False
    it = judge.it
    is_own_mode = it.entry is None or (getattr(it.entry, "name", "") == "forward" and not is_for_evaluation(it))
    return not grad.assumed or is_own_mode or has_run_backward(it)


def unseen_weight(judge: Judge, tensor: Tensor) -> Symbolic | None:
    """The parameter of a module that is passed in, if this is one or a view of one, and grad mode is on.

    It is taken to be trainable, unless its file freezes any.
    """
    it, memory = judge.it, tensor.facts.memory
    weight: Symbolic | None = next(filter(None, (it.memo.get((part, WEIGHT)) for part, _ in memory.storages)), None)
    if weight is None or tensor.grad.requires is not None or not memory.is_versioned or not process.grad_mode(it):
        return None
    return weight if len(it.frames) == 2 and not it.reads.ask(reads.file_matches, it.file.path, _MAY_FREEZE) else None


def is_for_evaluation(it: Interpreter) -> bool:
    """Whether the present path is one that the module under analysis takes only after `eval()`."""
    return it.path.get(it.memo.get(ASSUMED_MODE)) is False


def is_already_so(event: AttributeStored) -> bool:
    """For a failed attempt to set `requires_grad`: whether the tensor has the wanted flag anyway."""
    wanted, target = constant(event.value), getattr(event.at.node, "value", None)
    if getattr(target, "attr", "") == "data":
        return wanted is True  # weights start out trainable
    return isinstance(event.owner, Tensor) and isinstance(wanted, bool) and event.owner.grad.requires is wanted
