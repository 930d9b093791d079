"""Carries labels wherever a storage goes without an operator: copies, checkpoints and other processes."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from ..patches import Function, Patches
from ..records import CPU, storage_record
from .machine import Machine, asked_by_torch, gpu, is_gpu


def install(patches: Patches, machine: Machine) -> None:
    def tag(storage: Any) -> str | None:
        device = storage_record(storage).device
        return str(device) if is_gpu(device) else None

    def restore(storage: Any, location: str) -> Any:
        if not location.startswith("cuda"):
            return None
        if (torch.device(location).index or 0) >= machine.count():
            return None  # torch's own handler is next, and explains
        return _labelled(storage, machine.resolve(location))

    def new_shared(real: Function, storage: Any, size: int, *, device: Any = None) -> Any:
        target = machine.resolve(device or CPU)
        return _labelled(real(storage, size, device=CPU), target) if target else real(storage, size, device=device)

    def to_gpu(storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
        return _labelled(storage.clone(), machine.resolve("cuda" if device is None else device))

    def to_host(real: Function, storage: Any) -> Any:
        return _labelled(storage.clone(), CPU) if tag(storage) and not asked_by_torch() else real(storage)

    serialization: Any = torch.serialization
    patches.set(serialization, "_package_registry", [(0, tag, restore), *serialization._package_registry])
    patches.wrap(torch.UntypedStorage, "clone", lambda real, old: _labelled(real(old), storage_record(old).device))
    patches.wrap(torch.TypedStorage, "_new_shared", new_shared)
    for kind in (torch.UntypedStorage, torch.TypedStorage):
        patches.set(kind, "cuda", to_gpu)
        patches.wrap(kind, "cpu", to_host)
        _show_label(patches, kind, "device", lambda device: device)
        _show_label(patches, kind, "is_cuda", lambda device: True)
    _send_labels(patches)


def _labelled(storage: Any, device: Any) -> Any:
    storage_record(storage).device = device
    return storage


def _show_label(patches: Patches, kind: type, name: str, answer: Function) -> None:
    real = getattr(kind, name)

    def get(storage: Any) -> Any:
        device = storage_record(storage).device
        return answer(device) if is_gpu(device) and not asked_by_torch() else real.__get__(storage)

    patches.set(kind, name, property(get))


def _send_labels(patches: Patches) -> None:
    reducers: dict[type, Function] = vars(ForkingPickler)["_extra_reducers"]
    real = reducers[torch.UntypedStorage]

    def reduce(storage: Any) -> Any:
        device = storage_record(storage).device
        return (_receive, (device.index, *real(storage))) if is_gpu(device) else real(storage)

    reducers[torch.UntypedStorage] = reduce
    patches.callback(reducers.__setitem__, torch.UntypedStorage, real)


def _receive(index: int, rebuild: Function, args: Any) -> Any:
    return _labelled(rebuild(*args), gpu(index))
