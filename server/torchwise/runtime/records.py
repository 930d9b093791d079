"""What is remembered about a tensor.

The record belongs to the storage, so views, `detach()` and `param.data = ...` carry it along.
Call these functions under `unwatched()`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.weak import WeakIdKeyDictionary

from .places import Place, describe

C: Any = torch._C
Tensor = torch.Tensor
CPU = torch.device("cpu")
unwatched = C.DisableTorchFunction

_storage_of = C.TensorBase.untyped_storage
_without_storage: Any = WeakIdKeyDictionary()


class Origin(NamedTuple):
    verb: str
    place: Place | None
    device: Any
    source: Origin | None = None
    """For a computed tensor: the creation or move that decided its device."""

    def __str__(self) -> str:
        source = self.source
        if source is None:
            return f"{self.verb} at {describe(self.place)}"
        return str(source) if source.place == self.place else f"computed at {describe(self.place)} from one {source}"


class Write(NamedTuple):
    version: int
    """The tensor's version after the write."""
    op: str
    place: Place | None
    shapes: tuple[Any, ...]
    """Of the tensor written to, and of the one that it is a view of."""


class Record:
    __slots__ = ("device", "origin", "pinned", "storage", "writes")

    def __init__(self, device: Any, storage: Any = None) -> None:
        self.storage = storage
        self.device = device  # only the simulator uses this and `pinned`
        self.pinned = False
        self.origin: Origin | None = None
        self.writes: deque[Write] | None = None


class _Records(dict[int, Record]):
    """By the address of the storage. A weak reference keeps that address from being used again.

    An attribute on the storage would be simpler, but older releases lose it when garbage is collected.
    """

    _limit = 0

    def add(self, storage: Any, device: Any) -> Record:
        if len(self) >= self._limit:
            for address, old in list(self.items()):
                if old.storage.expired():
                    self.pop(address, None)
            self._limit = 2 * len(self) + 256
        record = self[storage._cdata] = Record(device, StorageWeakRef(storage))  # type: ignore[no-untyped-call]
        return record


_records = _Records()


def record_of(tensor: Tensor, device: Any = CPU) -> Record:
    """The tensor's record. If it has none yet, it gets one on `device`."""
    try:
        storage = _storage_of(tensor)
    except RuntimeError:
        if C._functorch.is_functorch_wrapped_tensor(tensor):
            return record_of(C._functorch.get_unwrapped(tensor), device)
        record: Record = _without_storage.setdefault(tensor, Record(device))
        return record
    return _records.get(storage._cdata) or _records.add(storage, device)


def storage_record(storage: Any) -> Record:
    storage = getattr(storage, "_untyped_storage", storage)
    return _records.get(storage._cdata) or _records.add(storage, CPU)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value and not (len(value) > 64 and type(value[0]) in (int, float)):
            found += tensors_in(value)
    return found


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def shape_of(tensor: Tensor) -> list[int]:
    return [tensor.size(0)] if tensor.is_nested else list(tensor.shape)
