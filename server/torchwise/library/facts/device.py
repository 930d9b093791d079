"""Where a tensor lives, and what put it there."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from torchwise.engine.heap import Guard, Path, outcome_left
from torchwise.engine.place import Place

REPLICA = -1
"""The index of the GPU that a DataParallel replica other than the first runs on."""
OPTIONAL = "the device that an option picks"
"""What a tensor follows once it has been moved to a GPU on some paths only."""


class How(Enum):
    FACTORY = auto()
    """Made by a call that takes `device=`, without one."""
    HOST = auto()
    """Made by a call that gives CPU tensors only, such as `from_numpy`."""
    BATCH = auto()
    WEIGHTS = auto()
    PLACED = auto()
    """Given its device in so many words."""
    ATTRIBUTE = auto()
    """A plain attribute, which moving its module left behind."""
    CONTAINER = auto()
    """A weight in a plain list or dict, which moving its module left behind."""
    ARGUMENT = auto()


@dataclass(frozen=True)
class Origin:
    how: How
    at: Place
    name: str = ""
    """The function that made it, or the attribute that holds it."""
    made: Origin | None = None
    """For a tensor left behind or moved: how it was made."""
    moved_at: Place | None = None
    """For a tensor left behind: the move that missed it."""
    is_whole: bool = False
    """For a tensor left behind: it is the attribute itself, rather than an item in it."""
    wrapper: str = ""
    """For a weight left behind: the `torch.nn` container that would have registered it."""
    made_fresh: bool = False
    """For a placed tensor: it was made here or on the CPU, rather than passed in."""
    is_guess: bool = False
    """It was copied from a value that we cannot see, and that is taken to be no tensor, or is there on one path."""
    copy_of: Origin | None = None
    """For a tensor that is made from an unseen argument: the origin of that argument."""
    is_literal: bool = False
    """The device is spelled out in the call, and no condition guards it."""


@dataclass(frozen=True)
class Device:
    kind: str
    """A device type, or `follows` (the same as `leader`'s), or `unknown`."""
    index: int | None = None
    origin: Origin | None = None
    leader: str = ""
    spelled_at: Place | None = None
    is_chosen: bool = False
    """It follows a model's weights or a device argument, which are there to be put on a GPU."""
    rival: Device | None = field(default=None, compare=False)
    """For a CPU tensor on one path: where it is on the other."""
    only_if: tuple[Guard, ...] = field(default=(), compare=False)
    """The conditions of the paths on which it is here, if it is elsewhere on others."""

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def is_gpu(self) -> bool:
        return self.kind in ("cuda", "mps", "xpu")

    @property
    def follows(self) -> bool:
        return self.kind == "follows"

    @property
    def how(self) -> How | None:
        return self.origin.how if self.origin else None

    def from_(self, origin: Origin) -> Device:
        return replace(self, origin=origin)

    def is_excluded_by(self, path: Path) -> bool:
        return bool(self.only_if) and any(outcome_left(path, key) == (not wanted) for key, wanted in self.only_if)

    def same(self, other: Device) -> bool | None:
        if self.follows and other.follows:
            return True if self.leader == other.leader else None
        if not (self.is_cpu or self.is_gpu) or not (other.is_cpu or other.is_gpu):
            return None
        if self.kind != other.kind or self.is_cpu:
            return self.kind == other.kind
        return None if self.index is None or other.index is None else self.index == other.index

    def join(self, other: Device, is_tested: bool, is_by_size: bool = False) -> Device:
        """A tensor made on the CPU on one path still counts, unless the choice of path may be one of device.

        `is_by_size` says that it is not: a tensor's size chooses the path.
        """
        if self.kind == other.kind != "unknown":
            if self.index == other.index and self.only_if == other.only_if:
                return self
            shared = tuple(guard for guard in self.only_if if guard in other.only_if)
            return replace(self, index=self.index if self.index == other.index else None, only_if=shared)
        for host, rest in ((self, other), (other, self)):
            if host.is_cpu and host.origin and host.origin.copy_of and host.origin.copy_of == rest.origin:
                return rest  # an argument that may be a tensor, or data to make one of
            if is_by_size and host.is_cpu and host.origin and host.how is How.FACTORY and (rest.is_gpu or rest.follows):
                return replace(host, origin=replace(host.origin, is_guess=True), rival=rest)
            if host.is_cpu and rest.is_gpu and not is_tested and _is_moved_from(rest, host):
                return Device("follows", None, rest.origin, OPTIONAL, is_chosen=True)
            is_made_beside = rest.origin is not None and rest.origin.made is None and rest.origin.made_fresh
            is_unrelated = rest.how is not How.PLACED or (is_made_beside and not rest.is_chosen and not is_tested)
            if host.is_cpu and host.how is not How.PLACED and rest.follows and is_unrelated:
                return replace(host, rival=rest)
        return UNKNOWN

    def __str__(self) -> str:
        if self.index == REPLICA:
            return "its replica's GPU"
        return "the CPU" if self.is_cpu else "the GPU" if self.index is None else f"{self.kind}:{self.index}"


def _is_moved_from(device: Device, host: Device) -> bool:
    """A module's weights do not remember where they were."""
    origin = device.origin
    return origin is not None and origin.how is How.PLACED and (origin.made == host.origin or host.how is How.WEIGHTS)


UNKNOWN = Device("unknown")
CPU = Device("cpu")
