"""What is remembered about a tensor.

The record hangs on the storage, so views, `detach()` and `param.data = ...` carry it along.
Call these functions under `unwatched()`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .places import Place, describe

C: Any = torch._C
Tensor = torch.Tensor
CPU = torch.device("cpu")
unwatched = C.DisableTorchFunction

_KEY = "_torchwise"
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
    __slots__ = ("device", "origin", "pinned", "writes")

    def __init__(self, device: Any = CPU) -> None:
        self.device = device  # only the simulator uses this and `pinned`
        self.pinned = False
        self.origin: Origin | None = None
        self.writes: deque[Write] | None = None


def record_of(tensor: Tensor, device: Any = CPU) -> Record:
    """The tensor's record. If it has none yet, it gets one on `device`."""
    try:
        holder = _storage_of(tensor).__dict__
    except RuntimeError:
        if C._functorch.is_functorch_wrapped_tensor(tensor):
            return record_of(C._functorch.get_unwrapped(tensor), device)
        holder = _without_storage.setdefault(tensor, {})
    record: Record | None = holder.get(_KEY)
    if record is None:
        record = holder[_KEY] = Record(device)
    return record


def storage_record(storage: Any) -> Record:
    record: Record = vars(getattr(storage, "_untyped_storage", storage)).setdefault(_KEY, Record())
    return record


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
