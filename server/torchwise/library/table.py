"""What each torch function, method and layer does, as measured by `scripts/probe_torch.py`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from torchwise.library import measurements

DATA = Path(__file__).with_name("table.jsonl")
"""Each line is `[name, kind, value]`."""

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
    unless: tuple[str, ...] = ()
    """If not empty, the save is certain after all where none of these holds: `strided` (an argument is not
    contiguous), `batched` (one has over two axes), `padding` or `padding_mode` (a string, and not the default)."""
    by_backend: bool = False
    """True if it is uncertain because the kernel varies by machine; otherwise it is the arguments that decide."""


@dataclass(frozen=True)
class Output:
    name: str | None
    """Its field in a named tuple."""
    alias: Alias
    dtype: str
    """`same` (as the first argument), `promote`, `float` (promote, and integers give the default
    float), `sum` (integers and bool give int64), a dtype such as `bool` or `int64`, or `unknown`.
    The rules say nothing about complex inputs or autocast."""
    layout: Layout
    shape: ShapeRule
    differentiable: bool | None
    """Whether a floating-point result requires grad when the arguments do."""
    dtype_of: str | None = None
    """Where `dtype` is `unknown`: a parameter (or a layer's `weight`) whose dtype it has."""
    keeps_contiguous: bool = False
    """Whether it is contiguous when all arguments are, even if `layout` is `unknown`."""
    always_writes: bool = True
    """False for a `self` result that some calls leave untouched, as dropout does in eval mode."""
    is_tensor: bool = True
    """False for a field that can be None or a tuple; the other facts then hold for the tensors in it."""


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
    """The row applies only if these arguments are given: `dim` for `max`, `inplace` (true) for `relu`.

    None and False count as not given. For a layer, these can name constructor options.
    """
    refuses: tuple[tuple[str, ...], ...] = ()
    """Each is a parameter, and then the dtypes that it cannot have, whatever those of the others."""
    frees_when: tuple[str, ...] = ()
    """Where `frees` is None: a second backward does raise if any of these requires grad."""
    variadic: bool = False
    """Whether the last of `params` takes all remaining positional arguments."""
    no_grad_from: tuple[str, ...] = ()
    """Tensor parameters whose requiring grad does not reach the result, like `other` in `expand_as`."""
    unprobed: tuple[str, ...] = ()
    """Options that no sample passed. The row promises nothing for a call that passes one."""


@cache
def rows(name: str) -> tuple[Row, ...]:
    """Rows for `torch.add`, `torch.Tensor.add_`, `torch.nn.functional.relu`, `torch.nn.ReLU`, ...

    The most specific comes first; an unknown name has none.
    """
    return tuple(_row(name, fields) for fields in measurements.values(DATA, name, "row"))


@cache
def layer_options(name: str) -> Mapping[str, object] | None:
    """A layer's constructor parameters in order, with defaults (`...` where there is no plain one)."""
    for options in measurements.values(DATA, name, "options"):
        return {option: default[0] if default else ... for option, *default in options}
    return None


@cache
def layer_weights(name: str) -> Mapping[str, Literal["parameter", "buffer"]]:
    """The tensors that a layer holds, its children's included, when built with default options."""
    return next(iter(measurements.values(DATA, name, "weights")), {})


@cache
def names() -> frozenset[str]:
    """Every name that has a row."""
    return frozenset(name for name, kind in measurements.lines(DATA) if kind == "row")


def exists(name: str) -> bool:
    """Whether this is a public attribute of `torch`, `torch.Tensor`, `torch.nn`, `torch.nn.functional`,
    `torch.linalg`, `torch.fft` or `torch.special`, with or without a row."""
    namespace, _, attribute = name.rpartition(".")
    return attribute in _attributes(namespace)


def torch_version() -> str:
    """The release that the table was measured on."""
    return str(measurements.values(DATA, "torch", "version")[0])


@cache
def _attributes(namespace: str) -> frozenset[str]:
    return frozenset(name for found in measurements.values(DATA, namespace, "attributes") for name in found)


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}


def _row(name: str, fields: dict[str, Any]) -> Row:
    fields["outputs"] = [Output(**output) for output in fields["outputs"]]
    fields["saves"] = [Saved(**_frozen(saved)) for saved in fields["saves"]]
    fields["refuses"] = [tuple(refusal) for refusal in fields.get("refuses", ())]
    return Row(name, **_frozen(fields))
