"""Puts the simulator together."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..failures import Failure, Judge
from ..patches import Function, Patches
from ..records import Tensor, record_of, unwatched
from ..watch import Watch, thread
from . import cuda, storages, training
from .calls import Calls
from .machine import ANY, Machine, current, label
from .ops import Ops, without_ops
from .tensors import Members, device_of, move


class Simulator(Watch):
    def __init__(self, judge: Judge, gpus: int) -> None:
        super().__init__(judge)
        self._machine = Machine(gpus)
        self._calls = Calls(self._machine)

    def install(self, patches: Patches) -> None:
        Members(self._machine).install(patches, self)
        cuda.install(patches, self._machine)
        storages.install(patches, self._machine)
        training.install(patches, self._machine, self)
        hooks = torch.autograd.graph.saved_tensors_hooks
        patches.wrap(hooks, "__enter__", functools.partial(self._count_hooks, 1))
        patches.wrap(hooks, "__exit__", functools.partial(self._count_hooks, -1))
        super().install(patches)

    def _count_hooks(self, change: int, real: Function, *args: Any) -> Any:
        result = real(*args)
        current.saving_hooks += change
        self.python_in_backward = True
        return result

    @contextlib.contextmanager
    def on_thread(self) -> Iterator[None]:
        with self, Ops(self._machine, self.judge.note):
            yield

    def device_of(self, tensor: Tensor) -> Any:
        return label(tensor)

    def run(self, name: str, func: Function, args: Any, kwargs: Any, operands: list[Tensor]) -> Any:
        outer, thread.in_call = thread.in_call, True
        try:
            return self._calls.run(name, func, args, kwargs, operands)
        finally:
            thread.in_call = outer

    def run_backward(self, engine: Function, *args: Any, **kwargs: Any) -> Any:
        for index, (root, grad) in enumerate(zip(args[0], args[1], strict=False)):
            if isinstance(root, Tensor) and grad is not None and grad.dim() and grad.device != root.device:
                raise RuntimeError(
                    f"invalid gradient at index {index} - expected device {root.device} but got {grad.device}"
                )
        # Only hooks and custom functions can see the labels of gradients on their way, and labelling is slow.
        observed = self.python_in_backward or any(type(root) is not Tensor for root in args[0])
        with contextlib.nullcontext() if observed else without_ops():
            grads = engine(*args, **kwargs)
        inputs = kwargs.get("inputs", args[4] if len(args) > 4 else ())
        return grads and tuple(_beside(grad, source) for grad, source in zip(grads, inputs, strict=True))


def _beside(grad: Any, source: Any) -> Any:
    """`autograd.grad` gives each gradient on the device of its input."""
    if grad is None or not isinstance(source, Tensor) or source.is_meta:
        return grad
    with unwatched():
        if record_of(grad, ANY).device is ANY:
            record_of(grad).device = label(source)
        return grad if label(grad) is label(source) else move(grad, device_of(source))


@dataclass
class Simulation:
    failures: list[Failure] = field(default_factory=list)
    """Each mismatch and spoiled backward pass so far, caught or not."""
    notes: list[str] = field(default_factory=list)


@contextlib.contextmanager
def simulate(gpus: int = 1) -> Iterator[Simulation]:
    """Simulate CUDA in this process for the length of a `with` block, and leave torch as it was.

    Unlike a run of `torchwise confirm`, this does not redirect saves.
    """
    simulation = Simulation()
    judge = Judge(simulation.failures.append, simulation.notes.append)
    with Patches() as patches:
        patches.callback(torch.set_default_dtype, torch.get_default_dtype())
        Simulator(judge, gpus).install(patches)
        patches.callback(torch.set_default_device, None)
        try:
            yield simulation
        finally:
            judge.settle()
