"""When a rule may rely on grad mode being on."""

from __future__ import annotations

from torchwise.library import process
from torchwise.library.facts.graph import Grad
from torchwise.rules.rule import Judge


def is_grad_on(judge: Judge, grad: Grad) -> bool:
    """Methods other than `forward` are often called under the caller's `no_grad()`, so their weights prove nothing."""
    if not grad.requires or grad.assumed == "input" or process.grad_mode(judge.it) is not True:
        return False
    is_own_mode = judge.it.entry is None or getattr(judge.it.entry, "name", "") == "forward"
    return not grad.assumed or is_own_mode or "backward ran" in judge.it.state.fields
