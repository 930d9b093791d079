"""Facts as they are cached: text and anchors, with nothing of the run that found them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torchwise.ide import markup
from torchwise.ide.anchors import Anchor
from torchwise.library.process import NO_GPU

Dims = tuple[str, ...]
"""The sizes of a shape as they are shown."""
UNNAMED, LEADING = "?", "…"
BATCH = "batch"
"""The size of a loader's batches, of which the last may be smaller."""
LINK = "\0"
"""In a fact's text: where the link to its origin goes, if not at the end."""
NO_OTHER_GPU = "there is no MPS or XPU device"
DEFAULT_OPTIONS = "the command-line options have their defaults"
BATCHED = "the input has a batch dimension"


class Fact(NamedTuple):
    text: str
    """Markdown."""
    at: Anchor | None = None
    short: str = ""
    """Plain text for an inlay hint."""
    is_vague: bool = False
    """It says too little to be listed for one caller."""
    dims: Dims = ()


class Seen(NamedTuple):
    """One value of a name, or one outcome of a call. What is unknown is `None`."""

    kind: str
    made: Anchor | None = None
    shape: Dims | None = None
    """Of a module: that of its `weight`."""
    dtype: Fact | None = None
    device: Fact | None = None
    layout: Fact | None = None
    grad: Fact | None = None
    memory: Fact | None = None
    mode: Fact | None = None
    left_behind: tuple[Fact, ...] = ()
    effect: Fact | None = None
    """What a call does, as the words after "it"."""
    changes_shape: bool = False
    changes_device: bool = False
    """Both only on the target of an assignment."""
    provisos: tuple[str, ...] = ()
    """What the run took for granted, as the words after "this assumes that"."""

    @property
    def is_module(self) -> bool:
        return self.kind.endswith("module")


NOTHING = Seen("`None`")


class Visit(NamedTuple):
    """All that one run saw at a place by way of one call."""

    via: Anchor | None
    """`None` in the entry point's own code, where the facts hold for any caller."""
    is_script: bool
    world: str | None
    seen: tuple[Seen, ...]
    """Empty if any of the values was unknown."""


@dataclass
class Table:
    """The facts of one entry point, by unit and then by name."""

    values: dict[Hashable, dict[Anchor, list[Visit]]] = field(default_factory=dict)
    calls: dict[Anchor, list[Visit]] = field(default_factory=dict)
    paths: set[Path] = field(default_factory=set)
    """The files that its anchors point into."""


def code(text: str) -> str:
    """The user's text as a code span, whatever it contains."""
    return markup.code(" ".join(text.replace(LINK, "").split()))


def usual(world: str | None) -> str:
    """What holds in the first world, and not in this one."""
    return "CUDA is available" if world == NO_GPU else f"{code(world or '')} is not given"


def common_shape(a: Dims | None, b: Dims | None) -> Dims | None:
    """What two shapes agree on."""
    if a is None or b is None:
        return None
    pairs = list(zip(reversed(a), reversed(b), strict=False))[::-1]
    if len(a) == len(b) and (LEADING in a) == (LEADING in b):
        return tuple(_common_size(*pair) for pair in pairs)
    dims = [_common_size(*pair) for pair in pairs if LEADING not in pair]
    return trimmed((LEADING, *dims))


def _common_size(a: str, b: str) -> str:
    if a == b:
        return a
    return BATCH if BATCH in (a, b) and (a.isdecimal() or b.isdecimal()) else UNNAMED


def trimmed(dims: Dims) -> Dims | None:
    """Unknown sizes after unknown dimensions say nothing."""
    while dims[:2] == (LEADING, UNNAMED):
        dims = (LEADING, *dims[2:])
    return None if dims == (LEADING,) else dims


def shape_text(dims: Dims) -> str:
    return f"({', '.join(dims)}{',' if len(dims) == 1 else ''})"
