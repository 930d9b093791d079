"""A tensor is kept as a plain attribute of a module, so `.to()` and `.cuda()` leave it on the CPU.

Moving a module moves its parameters and buffers only. The model works on the CPU, and fails on a GPU.
An attribute that is moved where it is used, or that has no dimensions, is not reported.

## Bad

```python
import torch
from torch import nn

class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.zeros(3)

    def forward(self, x):
        return x - self.mean
```

## Good

```python
import torch
from torch import nn

class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3), persistent=False)

    def forward(self, x):
        return x - self.mean
```

## Fix

`register_buffer` with `persistent=False` keeps the tensor out of the state dict, so old checkpoints still load.
It is not marked safe, because a buffer also follows `.half()`, and other code may expect it on the CPU.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.place import Place
from torchwise.library.events import DevicesMeet
from torchwise.library.facts.device import How, Origin
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED
from torchwise.rules import edits
from torchwise.rules.device.blame import device, host_origin, mismatch, move_here
from torchwise.rules.finding import Edit, Fix
from torchwise.rules.rule import Judge, Report, Rule

RULE = Rule("TW102", "attribute-not-moved", __doc__)
_TINY = re.compile(r"(?:\w+\.)*(?:(?:zeros|ones|empty)\([(\[01, \])]+|[tT]ensor\((?:\[\])?)(?:\)|dtype)")
_UNFILLED = re.compile(r"(?:\w+\.)*(?:empty\(|(?:Float)?Tensor\([\w.]+, )")


@RULE.on(DevicesMeet)
def _check(event: DevicesMeet, judge: Judge) -> Iterator[Report]:
    origin = host_origin(event, judge, How.ATTRIBUTE)
    if origin is None or _is_placeholder(event, origin):
        return
    moved_by_hand = rf"(?<!\bself)\.{re.escape(origin.name)}{ASSIGNED}.*\.(?:to|cuda)\("
    if judge.it.is_assuming and judge.it.reads.ask(reads.project_matches, moved_by_hand):
        return
    is_seen = origin.moved_at is not None and isinstance(origin.moved_at.node, ast.Call)
    notes = [
        (origin.at, f"`{origin.name}` is neither a parameter nor a buffer"),
        (
            origin.made.at if origin.made and origin.made.at.span.line != origin.at.span.line else None,
            "It is made on the CPU here",
        ),
        (origin.moved_at if is_seen else None, f"This moves the module, but not `{origin.name}`"),
    ]
    why = f"`.to()` skips the plain attribute `{origin.name}`, {judge.line(origin.at)}"
    yield mismatch(event, why, notes, [_as_buffer(origin.at, event), move_here(event)], origin.at)


def _is_placeholder(event: DevicesMeet, origin: Origin) -> bool:
    """A tiny or unfilled tensor that another method replaces before use, as a cache starts out."""
    is_blank = origin.made is not None and any(kind.match(origin.made.at.code) for kind in (_TINY, _UNFILLED))
    name = re.escape(origin.name)
    store = rf"""(?:self\.{name}{ASSIGNED}|setattr_*\(\s*(?:self,\s*)?["']{name}["'])"""
    twice = rf"{store}(?:(?!\nclass )[\s\S])*?\bdef (?:(?!\nclass )[\s\S])*?{store}"
    return is_blank and event.op.it.reads.ask(reads.file_matches, origin.at.file.path, twice)


def _as_buffer(target: Place, event: DevicesMeet) -> Fix | None:
    statement, node = target.statement, target.node
    assignment = statement.node
    if (
        not isinstance(assignment, ast.Assign | ast.AnnAssign)
        or not isinstance(node, ast.Attribute)
        or assignment.value is None
    ):
        return None
    is_alone = isinstance(assignment, ast.AnnAssign) or assignment.targets == [node]
    if (
        not is_alone
        or isinstance(assignment.value, ast.List | ast.Tuple | ast.Dict | ast.ListComp | ast.DictComp)
        or not _holds_only_tensor(event, node.attr)
    ):
        return None
    head = edits.between(edits.start(statement), edits.start(statement.to(assignment.value)))
    opening = statement.file.text(head).partition("=")[2].lstrip(" ")
    call = f'{target.to(node.value).text}.register_buffer("{node.attr}", {opening}'
    changes = [Edit(head, call), Edit(edits.end(statement), ", persistent=False)")]
    return edits.fix(f"Register `{node.attr}` as a buffer", changes, safe=False)


def _holds_only_tensor(event: DevicesMeet, name: str) -> bool:
    origin = device(event.stray).origin
    return origin is not None and origin.is_whole
