"""Turns an exception into a verdict. Both back ends are judged alike, by torch's own messages."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from . import places
from .inplace import Overwrite
from .naming import name_tensors, name_written
from .places import Place, describe
from .records import Tensor, dtype_name, record_of, shape_of, unwatched

_WRONG_OPTIONS = r"expected TensorOptions\([^()]*device=(?P<on>cpu|cuda).*got TensorOptions\([^()]*device=(?!(?P=on))"
"""A legacy constructor was given a tensor on another device. No mode sees that call."""
_MISMATCH = re.compile(
    r"(on|at|to have) the same device|on a different device|found at least two devices"
    r"|Input type \((torch\.cuda\.|CUDA)\w+\) and \w+ type \((?!torch\.cuda\.|CUDA)"
    r"|Input type \((?!torch\.cuda\.|CUDA)[\w.]+\) and \w+ type \((torch\.cuda\.|CUDA)"
    r"|can't convert cuda\S* device type tensor to numpy|argument should be a 1D CPU int64 tensor, but got 1D cuda"
    r"|device type for generator but found|only dense CPU tensors can be pinned|too many CPU scalars"
    r"|CPU Scalar support for|assign a gradient with device|expected device \S+ but got|to be on same device"
    r"|must have its parameters and buffers on device|is on CPU, but expected|to be on CPU, but it's on"
    r"|to have \S+ Device(Type)?, but got|out tensor to have device|should have same device type|on different devices?"
    r"|iter\.device\(arg\)\.is_cuda\(\)|'aten::(slow_conv\w+|\w+_for_cpu)' with arguments from the 'CUDA'"
    rf"|{_WRONG_OPTIONS}"
)
_WORKER_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)
_OPERATORS = {"__setitem__": "an item assignment"}
_MOST_TENSORS = 8


class Call(NamedTuple):
    name: str
    args: Any
    kwargs: Any
    operands: list[Tensor]


@dataclass
class Failure:
    verdict: str
    """`mismatch`, `inplace` or `error`."""
    message: str
    place: Place | None
    error: BaseException
    stack: list[tuple[FrameType, int]]
    """The user's frames when it was raised, with their lines, outermost first."""
    tensors: list[dict[str, Any]] = field(default_factory=list)
    related: list[tuple[Place | None, str]] = field(default_factory=list)


class Judge:
    """Hands each mismatch and each spoiled backward pass to `report` once, whether or not the user catches it."""

    def __init__(self, report: Callable[[Failure], None], note: Callable[[str], None]) -> None:
        self.note = note
        self._report = report
        self.pending: list[Failure] = []
        """Raised under a library that may have been only trying. They count if they reach the user's code."""

    def call_failed(
        self, error: BaseException, call: Call, frame: FrameType, overwrite: Overwrite | None = None
    ) -> None:
        if _judged(error) or not (overwrite or _MISMATCH.search(str(error))):
            return
        entries = [*reversed(list(traceback.walk_stack(frame))), *traceback.walk_tb(error.__traceback__)]
        files = [entry.f_code.co_filename for entry, _ in entries]
        if any("_pydevd_" in file for file in files):  # typed into the debug console
            return
        users = [i for i, file in enumerate(files) if places.is_user_file[file]]
        stack = [entries[i] for i in users]
        between = [file for file in files[users[-1] + 1 if users else 0 :] if not file.startswith(places.RUNTIME)]
        with unwatched():
            failure = _spoiled(error, overwrite, stack) if overwrite else _mismatch(error, call, stack, not between)
        vars(error)["_torchwise_judged"] = True
        if overwrite or not users or all(map(places.in_torch, between)):
            self._report(failure)
        else:
            self.pending.append(failure)

    def settle(self, escaped: BaseException | None = None) -> bool:
        """Report what a library let through, or gave as the cause of `escaped`. Returns whether there was any."""
        pending, self.pending = self.pending, []
        causes = (escaped, escaped.__cause__, escaped.__context__) if escaped else ()
        counted = [f for f in pending if places.user_entries(f.error.__traceback__) or f.error in causes]
        for failure in counted:
            self._report(failure)
        return bool(counted)

    def uncaught(self, error: BaseException) -> None:
        if self.settle(error) or _judged(error):
            return
        stack = places.user_entries(error.__traceback__)
        raiser = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)][-1:]
        text = str(error).strip()
        is_torchs = isinstance(error, RuntimeError) and any(map(places.in_torch, raiser))
        if re.search(_MISMATCH if is_torchs else _WRONG_OPTIONS, text):
            with unwatched():
                self._report(_mismatch(error, Call("", (), {}, []), stack, False))
            return
        place, message = _innermost(stack), f"{type(error).__name__}: {text}".removesuffix(": ")
        if "Original Traceback" in text:  # a DataLoader passes on its worker's error as text
            inner = [(file, int(line)) for file, line in _WORKER_FRAME.findall(text) if places.is_user_file[file]]
            place = inner[-1] if inner else place
            last = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", text, re.MULTILINE)
            message = f"{last[-1]} (in a DataLoader worker)" if last and "DataLoader" in text else message
        elif isinstance(error, SyntaxError) and error.filename and places.is_user_file[error.filename]:
            place = (error.filename, error.lineno or 1)
        self._report(Failure("error", message, place, error, stack))


def _judged(error: BaseException) -> bool:
    return "_torchwise_judged" in vars(error)


def _innermost(stack: list[tuple[FrameType, int]]) -> Place | None:
    return (stack[-1][0].f_code.co_filename, stack[-1][1]) if stack else None


def _mismatch(error: BaseException, call: Call, stack: list[tuple[FrameType, int]], direct: bool) -> Failure:
    failure = Failure("mismatch", str(error).strip().split("\n")[0], _innermost(stack), error, stack)
    operands = list({id(tensor): tensor for tensor in call.operands}.values())
    one_of_each = {id(tensor) for tensor in {t.device: t for t in reversed(operands)}.values()}
    shown = [t for i, t in enumerate(operands) if i < _MOST_TENSORS or id(t) in one_of_each]
    _add_tensors(failure, shown, call if direct else None, [f"operand {i + 1}" for i in range(len(shown))])
    return failure


def _spoiled(error: BaseException, overwrite: Overwrite, stack: list[tuple[FrameType, int]]) -> Failure:
    backward, write = _innermost(stack), overwrite.write
    saver = "autograd"
    related = [(backward, "the backward pass fails here")]
    if overwrite.saver is not None:
        op, place = overwrite.saver
        saver = f"`{op}` ({overwrite.node}, {describe(place)})"
        related.insert(0, (place, f"`{op}` saves the tensor for the backward pass"))
    elif overwrite.node is not None:
        saver = overwrite.node
    if write is None:
        cause = f"A write that could not be traced changed a tensor that {saver} saved"
    else:
        writer = _OPERATORS.get(write.op, f"`{write.op}`")
        cause = f"At {describe(write.place)}, {writer} overwrote a tensor that {saver} saved"
    complaint = str(error).partition(":")[0]
    message = f"{cause}. The backward pass at {describe(backward)} then failed: {complaint}."
    failure = Failure("inplace", message, (write and write.place) or backward, error, stack, related=related)
    if overwrite.tensor is not None:
        _add_tensors(
            failure, [overwrite.tensor], None, [(write and name_written(write.place, write.op)) or "saved tensor"]
        )
    return failure


def _add_tensors(failure: Failure, tensors: list[Tensor], call: Call | None, fallbacks: list[str]) -> None:
    names: list[str | None] = [None] * len(tensors)
    if failure.stack:
        with contextlib.suppress(Exception):  # an odd object in the user's scope must not cost the verdict
            names = name_tensors(tensors, *failure.stack[-1], call)
    for tensor, name, fallback in zip(tensors, names, fallbacks, strict=True):
        origin = record_of(tensor).origin
        failure.tensors.append(
            {
                "name": name or fallback,
                "device": str(tensor.device),
                "shape": shape_of(tensor),
                "dtype": dtype_name(tensor),
                "origin": str(origin) if origin else None,
            }
        )
        if origin is not None:
            source = origin.source or origin
            failure.related.append((source.place, f"`{name or fallback}` is on {tensor.device}: {origin}"))
