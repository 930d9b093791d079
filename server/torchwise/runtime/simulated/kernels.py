"""How each CUDA kernel checks devices, read from the operator list that ships with the user's torch."""

from __future__ import annotations

import enum
import functools
import re
from typing import NamedTuple

from ..requirements import operator_list


class Check(enum.Enum):
    WRAPPER = "the generated wrapper wants every tensor on one device"
    ITERATOR = "a TensorIterator, which lets one CPU scalar in"
    COMPOSITE = "made of other operators, which do the checking"
    UNKNOWN = "checks by hand, or not at all"


class Kernel(NamedTuple):
    check: Check
    wrapper: str = ""


@functools.cache
def _entries() -> dict[str, str]:
    with open(operator_list(), encoding="utf-8") as file:
        text = re.sub(r"(?m)^\s*#.*\n", "", file.read())
    return {entry.partition("(")[0]: entry for entry in re.split(r"(?m)^- func: ", text)[1:]}


def _field(entry: str, name: str) -> str:
    found = re.search(rf"(?m)^  {name}:([^#\n]*)", entry)
    return found[1].strip() if found else ""


def _dispatch_keys(entry: str) -> set[str]:
    return {key for keys in re.findall(r"(?m)^    ([A-Z][\w, ]*):", entry) for key in keys.split(", ")}


@functools.cache
def kernel_of(name: str) -> Kernel:
    """`name` is an aten operator with its overload, such as `add.Tensor`."""
    entry = _entries().get(name, "")
    delegate = _field(entry, "structured_delegate")
    implementation = _entries().get(delegate, entry)
    if "CUDA" not in _dispatch_keys(implementation) and "ufunc_inner_loop" not in implementation:
        composite = any(key.startswith("CompositeExplicit") for key in _dispatch_keys(entry))
        return Kernel(Check.COMPOSITE if composite else Check.UNKNOWN)
    if _field(entry, "device_check") != "NoCheck":
        base, _, overload = name.partition(".")
        structured = delegate or _field(entry, "structured") == "True"
        return Kernel(Check.WRAPPER, "wrapper_CUDA_" + (name.replace(".", "_") if structured else f"{overload}_{base}"))
    iterates = "TensorIterator" in entry + _field(implementation, "structured_inherits")  # often just in a comment
    iterates = iterates or "pointwise" in _field(entry, "tags")
    return Kernel(Check.ITERATOR if iterates else Check.UNKNOWN)
