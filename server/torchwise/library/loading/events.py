"""What loaders and transforms tell the rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchwise.engine.calls import Call
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.loading.options import Options

if TYPE_CHECKING:
    from torchwise.library.loading.collation import BatchDict, BatchList
    from torchwise.library.loading.transforms import Transform


@dataclass
class LoaderBuilt:
    loader: Instance
    options: Options


@dataclass
class LoaderStarted:
    """A loader is about to give its first batch."""

    loader: Instance
    options: Options
    at: Place


@dataclass
class LoaderIndexed:
    loader: Instance
    at: Place


@dataclass
class Sampled:
    """A loader has made batches."""

    options: Options
    at: Place
    samples: Sequence[Value]
    """Each for an unknown index."""
    firsts: Sequence[Value]
    """Those at the first indices, if they say more than `samples` do."""
    batches: Sequence[Value]
    is_last_short: bool = False
    has_run: bool = True
    """False for what a loader would give, if unseen code ran it."""


@dataclass
class BatchAsked:
    """An attribute of a list or dict from a loader is about to be read."""

    batch: BatchList | BatchDict
    name: str
    at: Place


@dataclass
class BatchUnpacked:
    batch: BatchList | BatchDict
    count: int
    at: Place


@dataclass
class SplitAtRandom:
    call: Call


@dataclass
class Composed:
    call: Call
    steps: Sequence[Value]
    """In order. There may be others in between."""
    is_whole: bool


@dataclass
class Transforming:
    """One of torchvision's transforms is about to run."""

    transform: Transform
    image: Value
    at: Place
