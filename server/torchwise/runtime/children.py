"""Carries the run into processes that `multiprocessing` starts afresh. Forks inherit it."""

from __future__ import annotations

import multiprocessing
import multiprocessing.spawn
import os
import runpy
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader

from .patches import Patches
from .places import RUNTIME


class _Join:
    """Unpickling this boots the runtime. It is the first thing that a spawned process reads."""

    def __init__(self, plan_path: str) -> None:
        self._plan_path = plan_path

    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (os.path.join(RUNTIME, "boot.py"), {"PLAN": self._plan_path}, "__torchwise_child__")


def follow_children(patches: Patches, plan: dict[str, Any], note: Callable[[str], None]) -> None:
    def preparation(real: Callable[..., Any], name: str) -> Any:
        data = {"torchwise": _Join(plan["path"]), **real(name)}
        data.pop("init_main_from_path", None)
        if plan["script"]:
            data["init_main_from_path"] = plan["script"]
        return data

    def iterator(real: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        context = loader.multiprocessing_context
        chosen = context.get_start_method() if context else multiprocessing.get_start_method(allow_none=True)
        if not loader.num_workers or (chosen or multiprocessing.get_all_start_methods()[0]) == "fork":
            return real(loader)
        note("A DataLoader ran without workers: spawned ones cannot see what cells define.")
        with Patches() as alone:
            alone.set(loader, "num_workers", 0)
            alone.set(loader, "timeout", 0)
            return real(loader)

    patches.wrap(multiprocessing.spawn, "get_preparation_data", preparation)
    if plan["interactive"] and not plan["whole_script"]:
        patches.wrap(DataLoader, "_get_iterator", iterator)
