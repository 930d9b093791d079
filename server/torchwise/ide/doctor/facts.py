"""What was observed of an environment, before any of it is judged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Step:
    """One step of `runtime/probe.py`, which says what its facts are."""

    facts: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    """What it raised, or how it crashed or hung."""
    warnings: tuple[str, ...] = ()
    timed_out: bool = False


@dataclass(frozen=True)
class Card:
    name: str
    uuid: str


@dataclass(frozen=True)
class Driver:
    """What `nvidia-smi` said."""

    version: str | None = None
    cards: tuple[Card, ...] = ()
    error: str | None = None


@dataclass(frozen=True)
class Extension:
    """A compiled library that links against torch."""

    path: Path
    package: str
    missing_symbols: tuple[str, ...]
    missing_libraries: tuple[str, ...]


@dataclass(frozen=True)
class Facts:
    steps: Mapping[str, Step]
    """A step that did not run is absent, as for a package that is not installed."""
    variables: Mapping[str, str] = field(default_factory=dict)
    driver: Driver | None = None
    """None without `nvidia-smi`."""
    extensions: tuple[Extension, ...] | None = None
    """None if they were not looked at."""
    toolkit: str | None = None
    """The CUDA version of `nvcc`."""
    shared_memory: int | None = None
    """The size of `/dev/shm` in bytes."""
    wants_scm: str | None = None
    """A file of the project that asks for setuptools_scm, or for a package whose build does."""

    def of(self, step: str) -> Mapping[str, Any]:
        return self.steps.get(step, Step()).facts
