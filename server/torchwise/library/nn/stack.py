"""The calls of modules that are under way."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter

MODULE_CALLS = "module calls"
"""Their key among a run's contexts."""


def module_calls(it: Interpreter) -> tuple[tuple[Instance, Call], ...]:
    """Outermost first."""
    calls: tuple[tuple[Instance, Call], ...] = it.contexts.get(MODULE_CALLS, ())
    return calls
