"""The state of torch that no object holds: grad mode, defaults and the GPUs."""

from __future__ import annotations

import re
from dataclasses import replace

from torchwise.engine.heap import Learned, learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.library.facts import dtypes
from torchwise.library.facts.device import CPU, REPLICA, UNKNOWN, Device
from torchwise.library.patching import assume_patches
from torchwise.project import reads

NO_GPU = "no-gpu"
"""The switch for a machine without a GPU."""
MAY_AUTOCAST = "may autocast"

_SETS_DEVICE = r"(?m)^[^#\n(]*\.set_default_(?:device\(|tensor_type\((?!\W*\w+\.\w+Tensor))"
_SETS_GRAD = r"(?m)^(?:\w+\.)*(?:set_grad_enabled\(\s*(?!\s|(?:mode=)?True)|no_grad\(\)\.__enter__)"
_SETS_AUTOCAST = r"autocast\((?:[^()]|\([^()]*\))*\)\.__enter__"
_SETS_DTYPE = r"(?m)^[^#\n(]*\.set_default_(?:dtype|tensor_type)\("


def start(it: Interpreter, is_script: bool = True) -> None:
    assume_patches(it, is_script)
    for key, value in (("grad", True), ("default device", CPU), ("default dtype", "float32"), ("gpu", 0)):
        put(it, key, value)


def put(it: Interpreter, key: str, value: object) -> None:
    it.heap.write(it.state, key, None if value is None else Learned(value))


def forget_defaults_set_in(it: Interpreter, function: Place) -> None:
    """For a function that is called but not followed."""
    for key, pattern in (("default device", _SETS_DEVICE), ("default dtype", _SETS_DTYPE)):
        if re.search(pattern, function.text):
            put(it, key, None)


def grad_mode(it: Interpreter) -> bool | None:
    mode: bool | None = it.contexts.get("grad", learned(it.state, "grad"))
    if mode and (it.contexts.get("opaque") or ("grad" not in it.contexts and _changed_unseen(it, _SETS_GRAD))):
        return None
    return mode


def is_autocast(it: Interpreter) -> bool:
    if it.contexts.get("autocast") or it.contexts.get("opaque") or learned(it.state, MAY_AUTOCAST):
        return True
    return bool(it.remember(_SETS_AUTOCAST, lambda: it.reads.ask(reads.file_matches, it.file.path, _SETS_AUTOCAST)))


def _changed_unseen(it: Interpreter, pattern: str) -> bool:
    """Whether code that this run does not cover may have changed a default."""

    def ask() -> bool:
        in_file = it.entry is not None and it.reads.ask(reads.file_matches, it.file.path, pattern)
        questions = (reads.program_matches, reads.sibling_matches)
        return in_file or any(it.reads.ask(question, it.file.path, pattern) for question in questions)

    return it.remember(pattern, ask)


def default_device(it: Interpreter) -> Device:
    device: Device = it.contexts.get("device") or learned(it.state, "default device") or UNKNOWN
    return UNKNOWN if device is CPU and _changed_unseen(it, _SETS_DEVICE) else device


def default_dtype(it: Interpreter) -> str:
    dtype: str = learned(it.state, "default dtype") or dtypes.SOME_FLOAT
    return dtypes.SOME_FLOAT if _changed_unseen(it, _SETS_DTYPE) else dtype


def resolve(it: Interpreter, device: Device) -> Device:
    """Plain `cuda` means the current GPU."""
    if device.kind != "cuda" or device.index is not None or device.leader:
        return device
    if "replica" in it.contexts:
        return replace(device, index=REPLICA)
    unseen = it.entry is not None or it.contexts.get("opaque")
    return replace(device, index=None if unseen else it.contexts.get("gpu", learned(it.state, "gpu")))


def if_present(it: Interpreter, device: Device) -> Device:
    """On a machine without a GPU, nothing is on one."""
    return UNKNOWN if device.is_gpu and it.world == NO_GPU else device


def start_cuda(it: Interpreter, at: Place) -> None:
    if learned(it.state, "cuda started") is None:
        put(it, "cuda started", at)
