"""A function returns a new CPU tensor, wherever its input is.

Slice assignment copies across devices, so filling the tensor does not fail. The caller does, at a loss or the next
layer. It is reported for a float tensor whose sizes depend on the arguments, if a module's `forward` returns it or
the function fills it from its input. So is one with dimensions that stands in for a result which otherwise
follows the input, as `torch.zeros(0, 4)` does for "no boxes", and what a module's method makes from NumPy after
taking a tensor there, unless that is a single score. A function that takes a `device` and never reads it is reported
too.

Outside a module it is a warning only if the file follows devices elsewhere. Other code that collects results under
`no_grad()`, or calls `.cpu()`, is taken to mean it, and so is a function whose caller moves the result.

## Bad

```python
import torch

class Flip(torch.nn.Module):
    def forward(self, x):
        return x.flip(1), torch.zeros(x.shape[0])
```

## Good

```python
import torch

class Flip(torch.nn.Module):
    def forward(self, x):
        return x.flip(1), torch.zeros(x.shape[0], device=x.device)
```

## Fix

Make the tensor beside the input. It is not marked safe, because a caller may count on a CPU result.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from torchwise.engine.events import Called
from torchwise.engine.functions import parameters
from torchwise.engine.place import Place
from torchwise.library import process
from torchwise.library.devices import is_device_tested
from torchwise.library.events import Placed, Returned, Written
from torchwise.library.facts import dtypes
from torchwise.library.facts.device import How
from torchwise.library.nn.members import SETTLED
from torchwise.library.tensor import Tensor
from torchwise.library.unseen.usage import usage_of
from torchwise.project import reads
from torchwise.project.bindings import walk
from torchwise.rules import edits, syntax
from torchwise.rules.device.blame import is_provided_for
from torchwise.rules.device.device_text import device_text, is_rebound
from torchwise.rules.rule import AGREED, INFORMATION, WARNING, Judge, Report, Rule, about

RULE = Rule("TW118", "result-on-cpu", __doc__)
_MESSAGE = "This is made on the CPU and returned, so a caller on a GPU gets its result on the wrong device."
_TAKES_TO_HOST = re.compile(rf"{syntax.TO_CPU}\)(?:\.detach\(\)|\.data)?\.numpy\(")
_HAS_NO_TENSOR = re.compile(r" is None$|\bisinstance\(.*(?:Tensor|ndarray)|\bis_tensor\(")
"""A test for an input that has no device to follow."""
_SHAPED = "made with dimensions"
_GOES_TO_HOST = re.compile(rf"{syntax.TO_CPU}|\.numpy\(|\.is_cuda")
_MEANT_FOR_HOST = re.compile(rf"{_GOES_TO_HOST.pattern}|\.item\(|no_grad|inference_mode|\.eval\(")
_FOLLOWS_DEVICES = r"(?:device ?= ?|\.to\()\w+\.device\b"


class _Filling(NamedTuple):
    at: Place
    device: str | None
    """That of the values, as it can be written where the tensor is made."""


def _made_at(tensor: Tensor) -> Place | None:
    device = tensor.facts.device
    return device.origin.at if device.is_cpu and device.origin and device.how is How.FACTORY else None


@RULE.on(Written)
def _note_filling(event: Written, judge: Judge) -> None:
    op, it = event.op, judge.it
    if event.write.how != "item" or op is None or not isinstance(event.target, Tensor):
        return
    value, made = op.operand("value"), _made_at(event.target)
    if value is None or made is None or process.grad_mode(it) is False:
        return
    source = value.tensor.facts.device
    if source.is_cpu and getattr(it.frame.function, "node", None) is not it.entry:
        judge.evidence.add((AGREED, made))  # this caller passes CPU tensors
    elif it.entry is not None and source.follows and source.how in (How.ARGUMENT, How.WEIGHTS):
        judge.recall(RULE, dict[Place, _Filling]).setdefault(made, _Filling(op.at, device_text(op, value, made)))


def _input_device(function: Place, at: Place) -> str | None:
    """That of the first argument after `self`, if it is used as a tensor."""
    named = function.node.args.args if isinstance(function.node, ast.FunctionDef) else []
    given = named[1:] if function.class_name else named
    if not given or syntax.function_around(at) != function or is_rebound(given[0].arg, function, at):
        return None
    usage = usage_of(function, given[0])
    return f"{given[0].arg}.device" if usage.is_array or usage.annotation.endswith("Tensor") else None


@RULE.on(Placed)
def _note_move(event: Placed, judge: Judge) -> None:
    """A caller that moves the result expects it on the CPU."""
    made = _made_at(event.subject) if isinstance(event.subject, Tensor) else None
    if made is not None and not syntax.share_scope(made, event.call.at):
        judge.evidence.add((AGREED, made))


def _is_for_inference(function: Place) -> bool:
    decorators = (function.to(node).text for node in getattr(function.node, "decorator_list", ()))
    return any("no_grad" in text or "inference_mode" in text for text in decorators)


@RULE.on(Returned)
def _check_round_trip(event: Returned, judge: Judge) -> Iterator[Report]:
    device, function = event.tensor.facts.device, event.function
    origin = device.origin if device.is_cpu and device.how is How.HOST else None
    if origin is None or SETTLED not in judge.it.memo or not _TAKES_TO_HOST.search(function.code):
        return
    data = syntax.argument(origin.at, 0, "data")
    is_score = data is not None and isinstance(data.node, ast.List) and len(data.node.elts) == 1
    is_meant = is_score or is_device_tested(judge.it) or _is_for_inference(function)
    if syntax.function_around(origin.at) == function and not is_meant:
        text = _input_device(function, origin.at)
        fix = edits.fix(f"Move it to `{text}`", edits.suffix(origin.at, f".to({text})"), safe=False) if text else None
        yield Report(WARNING, _MESSAGE, origin.at, [], [fix], raises=False, doubt=(AGREED, origin.at))


@RULE.on(Returned)
def _check_asked_device(event: Returned, judge: Judge) -> Iterator[Report]:
    """A function that takes a `device` and never reads it was meant to make its result there."""
    made, function = _made_at(event.tensor), event.function.node
    if made is None or not isinstance(function, ast.FunctionDef) or is_provided_for(made):
        return
    if all(parameter.arg != "device" for parameter, _ in parameters(function.args)) or event.tensor.shape.rank == 0:
        return
    if syntax.function_around(made) != event.function or _MEANT_FOR_HOST.search(event.function.text):
        return
    if any(isinstance(node, ast.Name) and node.id == "device" for node in walk(function)):
        return
    fix = edits.fix("Create it with `device=device`", edits.set_keyword(made, "device", "device"), safe=False)
    message = "This is made on the CPU and returned, whichever `device` the caller asks for."
    yield Report(WARNING, message, made, fixes=[fix], raises=False, doubt=(AGREED, made))


@RULE.on(Called, about(Tensor))
def _note_dimensions(event: Called, judge: Judge) -> None:
    """A scalar or an index works on any device, and a result no longer shows which it was once paths have joined."""
    result = event.result
    if not isinstance(result, Tensor) or not result.shape.has_dimensions or _made_at(result) != event.call.at:
        return
    if not dtypes.is_float(result.facts.dtype):
        return
    if not any(map(_HAS_NO_TENSOR.search, syntax.conditions_around(event.call.at))):
        judge.recall(_SHAPED, set[Place]).add(event.call.at)


@RULE.on(Returned)
def _check(event: Returned, judge: Judge) -> Iterator[Report]:
    it, result, made = judge.it, event.tensor, _made_at(event.tensor)
    if made is None or is_provided_for(made):
        return
    rival = result.facts.device.rival
    is_odd_one = rival is not None and result.shape.rank != 0 and made in judge.recall(_SHAPED, set[Place])
    filling, in_module = judge.recall(RULE, dict[Place, _Filling]).get(made), SETTLED in it.memo
    is_data = dtypes.is_float(result.facts.dtype) or (result.facts.dtype is None and filling is not None)
    if not is_odd_one and (result.shape.is_concrete or not is_data):
        return
    is_forward = in_module and getattr(event.function.node, "name", "") == "forward" and result.shape.has_dimensions
    signs = _GOES_TO_HOST if is_odd_one else _MEANT_FOR_HOST
    if not (filling or is_forward or is_odd_one) or signs.search(event.function.text):
        return
    text = (filling.device if filling else None) or (
        _input_device(event.function, made) if is_forward or is_odd_one else None
    )
    fix = edits.fix(f"Create it with `device={text}`", edits.set_keyword(made, "device", text or ""), safe=False)
    is_loud = in_module or it.reads.ask(reads.file_matches, made.file.path, _FOLLOWS_DEVICES)
    yield Report(
        WARNING if is_loud else INFORMATION,
        _MESSAGE + (f" On other paths the result follows {rival.leader}." if rival else ""),
        made,
        [(filling.at if filling else None, "This copies to the CPU")],
        [fix if text else None],
        raises=False,
        doubt=(AGREED, made),
    )
