"""Gathers the facts about an interpreter, then judges them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from torchwise.ide.doctor.facts import Facts
from torchwise.ide.doctor.gathering import ProbeError, gather
from torchwise.ide.doctor.judging_gpus import judge_gpus
from torchwise.ide.doctor.judging_packages import judge_packages
from torchwise.ide.doctor.judging_system import judge_system
from torchwise.ide.doctor.report import Check, Report

DEFAULT_TIMEOUT = 120.0


def examine(
    python: str,
    folder: Path | None = None,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    cancelled: Callable[[], bool] = lambda: False,
) -> Report:
    """Blocks while the interpreter imports torch. `folder` is where the user's scripts run; nothing in it is run."""
    try:
        facts = gather(python, folder, timeout, cancelled)
    except ProbeError as error:
        return Report(python, failure=" ".join(str(error).split()))
    except OSError as error:
        return Report(python, failure=f"The check could not run: {error}.")
    return Report(python, judge(facts))


def judge(facts: Facts) -> tuple[Check, ...]:
    checks = [Check("python", "ok", f"Python {facts.of('python')['version']}.")]
    checks += [*judge_packages(facts), *judge_gpus(facts), *judge_system(facts)]
    if any(step.timed_out for step in facts.steps.values()):
        message = "The interpreter ran out of time, so the checks that come after that step were not made."
        checks.append(Check("incomplete", "note", message, "Try again with a longer timeout."))
    return tuple(checks)
