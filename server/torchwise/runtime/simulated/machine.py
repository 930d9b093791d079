"""The simulated machine: its GPUs, the current one, and the label on each tensor."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
from types import FrameType
from typing import Any

import torch

from ..places import RUNTIME, in_torch
from ..records import CPU, Tensor, record_of

ANY: Any = "any device"
"""The label of a scratch tensor made inside torch's C++, which on a GPU would have followed the operands."""


@functools.cache
def gpu(index: int) -> torch.device:
    """Labels are compared by identity, so there is one object for each device."""
    return torch.device("cuda", index)


def is_gpu(device: Any) -> bool:
    return device is not CPU and device is not ANY


def label(tensor: Tensor) -> Any:
    return record_of(tensor).device


def caller() -> FrameType | None:
    """The innermost frame that is not ours."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(RUNTIME):
        frame = frame.f_back
    return frame


def asked_by_torch() -> bool:
    """Whether torch itself called the patch that asks. Where it would go on to use the driver, it gets the truth."""
    frame = caller()
    return frame is not None and in_torch(frame.f_code.co_filename)


class _Current(threading.local):
    index = 0
    in_kernel = False
    """Below the modes, where a custom op written in Python must see the CPU tensors that it really has."""
    in_script = False
    in_original = False
    saving_hooks = 0
    """How many `saved_tensors_hooks` are active. Their Python runs in the middle of a call."""
    latest: Any = CPU
    """Where the latest operator ran."""


current = _Current()


class Machine:
    def __init__(self, gpus: int) -> None:
        self._gpus = gpus
        self._inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._fixed_count: int | None = None
        self._driver_process: int | None = None
        self.started = False
        self.default_to_gpu = False
        """Set by the old `torch.set_default_tensor_type(torch.cuda.FloatTensor)`."""
        current.index = 0

    def count(self) -> int:
        """`CUDA_VISIBLE_DEVICES` counts if the program sets it before the driver is loaded."""
        if self._fixed_count is not None:
            return self._fixed_count
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None or visible == self._inherited:
            return self._gpus
        names = itertools.takewhile(lambda name: name and name[0] != "-", map(str.strip, visible.split(",")))
        return min(self._gpus, len(list(names)))

    def load_driver(self) -> None:
        if self._driver_process is None:
            self._fixed_count, self._driver_process = self.count(), os.getpid()

    @property
    def in_bad_fork(self) -> bool:
        return self._driver_process is not None and self._driver_process != os.getpid()

    def start(self) -> None:
        self.load_driver()
        if not self.count():
            raise RuntimeError("No CUDA GPUs are available")
        if self.in_bad_fork:
            raise RuntimeError(
                "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, "
                "you must use the 'spawn' start method"
            )
        self.started = True

    def resolve(self, device: Any) -> Any:
        """A `device` argument as a label, or None if it is neither the CPU nor a GPU."""
        device = gpu(device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return CPU if device.type == "cpu" else None
        self.start()
        index = current.index if device.index is None else device.index
        if index >= self.count():
            raise RuntimeError(f"CUDA error: invalid device ordinal (cuda:{index}; simulated GPUs: {self.count()})")
        return gpu(index)
