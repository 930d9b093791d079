"""What each torch function, method and layer does, as measured by `scripts/probe_torch.py`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

DeviceRule = Literal["elementwise", "strict", "any", "unknown"]
"""`elementwise` lets a 0-dim CPU input join GPU tensors; `strict` does not; `any` mixes freely."""

Alias = Literal["copy", "view", "self", "maybe"]
"""How a result relates to the first argument. `self` is an in-place write that returns it."""

Layout = Literal["contiguous", "preserve", "unknown"]
"""`preserve` keeps the stride order of the inputs, as elementwise ops do."""

ShapeRule = Literal["same", "broadcast", "scalar", "unknown"]


@dataclass(frozen=True)
class Saved:
    """A tensor that the op keeps for backward, with its version checked."""

    what: str
    """A parameter's name (for a layer also `weight` and the like), or `result`, `result1`, ..."""
    when: tuple[str, ...]
    """It is saved if any of these requires grad."""
    certain: bool
    """False where back ends, options or samples disagree."""


@dataclass(frozen=True)
class Output:
    name: str | None
    """Its field in a named tuple."""
    alias: Alias
    dtype: str
    """`same` (as the first argument), `promote`, `float` (promote, and integers give the default
    float), `sum` (integers and bool give int64), a dtype such as `bool` or `int64`, or `unknown`."""
    layout: Layout
    shape: ShapeRule
    differentiable: bool | None


@dataclass(frozen=True)
class Row:
    """One overload of a function or method, or one configuration of a layer."""

    name: str
    params: tuple[str, ...]
    """Positional parameters in order. A method's receiver is `input`; a layer's are `forward`'s."""
    tensors: tuple[str, ...]
    """The parameters that take a tensor or a list of them, keyword-only ones included."""
    returns: Literal["tensor", "tuple", "list", "other"]
    outputs: tuple[Output, ...]
    """One for `tensor`, one a field for `tuple`, one for all items of a `list`, none for `other`."""
    saves: tuple[Saved, ...]
    frees: bool | None
    """Whether a second backward through the op raises."""
    device: DeviceRule
    free_devices: tuple[str, ...]
    """Tensor parameters that the device rule leaves alone."""
    same_dtype: tuple[str, ...]
    """Tensor parameters (and a layer's `weight`) that must share one dtype."""
    requires: tuple[str, ...] = ()
    """The row applies only if these arguments are given: `dim` for `max`, `inplace` (true) for `relu`."""


def rows(name: str) -> tuple[Row, ...]:
    """Rows for `torch.add`, `torch.Tensor.add_`, `torch.nn.functional.relu`, `torch.nn.ReLU`, ...

    The most specific comes first; an unknown name has none.
    """
    return ()


def layer_options(name: str) -> dict[str, object] | None:
    """A layer's constructor parameters in order, with defaults (`...` where there is no plain one)."""
    return None


def layer_weights(name: str) -> dict[str, Literal["parameter", "buffer"]]:
    """The tensors that a layer holds, its children's included, when built with default options."""
    return {}
