"""Storage, which views and NumPy arrays share, and the writes made to it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchwise.engine.heap import Guard, Holder, Path, entries, flipped, learned
from torchwise.engine.place import Place
from torchwise.engine.values import Value

MAX_STORAGES = 4


@dataclass(frozen=True, eq=False)
class Write:
    at: Place
    how: str
    """`augmented` (`+=`), `item`, `method` (`op_()`), `inplace` (`inplace=True`), `out` or `step`."""
    target: Place | None
    time: int
    path: Path
    is_versioned: bool = True
    """False through `.data` or NumPy, which autograd does not notice."""
    is_certain: bool = True
    layer: Value | None = None
    bridge: Place | None = None
    """Tensors that reach one storage by different ways through NumPy do not notice each other's writes."""


class Storage(Holder):
    def __init__(self, owner: Value | None = None) -> None:
        super().__init__()
        self.owner = owner
        """The argument whose memory this is, where no caller is visible."""

    @property
    def writes(self) -> tuple[Write, ...]:
        return entries(self, "writes")


class Memory(NamedTuple):
    storages: tuple[tuple[Storage, Path], ...]
    """Each with the conditions under which it is the one."""
    region: tuple[Hashable, ...] = ()
    """The indexing and transposing that led from the whole storage to this view."""
    bridge: Place | None = None
    """The call that shared it between torch and NumPy."""
    is_versioned: bool = True
    expanded_at: Place | None = None
    """The `expand` after which several elements are one place in memory."""

    @staticmethod
    def new(owner: Value | None = None) -> Memory:
        return Memory(((Storage(owner), {}),))

    @property
    def only(self) -> Storage | None:
        return self.storages[0][0] if len(self.storages) == 1 and not self.storages[0][1] else None

    @property
    def contents(self) -> Sequence[int]:
        """The integers that the source spelled out for it, while all are in view and nothing has changed them.

        A `range` holds those that it was drawn from at random.
        """
        storage = self.only
        if storage is None or self.region or storage.writes:
            return ()
        return learned(storage, "contents") or ()

    def narrowed(self, step: Hashable) -> Memory:
        return self._replace(region=(*self.region, step))

    def join(self, other: Memory, guard: Guard) -> Memory:
        if self == other:
            return self
        somewhere, is_versioned = (object(),), self.is_versioned and other.is_versioned
        if self.storages == other.storages:
            return Memory(self.storages, somewhere, self.bridge and other.bridge, is_versioned)
        storages = [
            (storage, {**path, key: outcome})
            for side, (key, outcome) in ((self, guard), (other, flipped(guard)))
            for storage, path in side.storages
        ]
        return Memory(tuple(storages[:MAX_STORAGES]), somewhere, None, is_versioned)
