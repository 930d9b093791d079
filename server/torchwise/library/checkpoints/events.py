"""What saving and loading tell the rules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchwise.engine.calls import Call
from torchwise.engine.place import Place
from torchwise.engine.values import Value

if TYPE_CHECKING:
    from torchwise.library.checkpoints.files import Saved


@dataclass(eq=False)
class FileLoaded:
    """`torch.load` runs. This event stays valid, and learns what the result is used as."""

    call: Call
    saved: Saved | None
    """What this run wrote to that path."""
    follows_a_save: bool
    """This run wrote some file, which may be the same one under another spelling."""
    holds_weights: bool = False


@dataclass
class FileSaved:
    call: Call
    value: Value


@dataclass
class StateLoaded:
    """`load_state_dict` runs, with one of the values that its argument may have."""

    module: Value
    state: Value
    call: Call
    source: Place | None
    is_strict: bool | None


@dataclass
class KeyMissing:
    """A loaded checkpoint is indexed with a key that was not saved in it."""

    key: str
    present: list[str]
    saved_at: Place
    at: Place


@dataclass
class UsedAsModel:
    """What is no model is called, or asked for a module's method."""

    value: Value
    name: str | None
    at: Place
