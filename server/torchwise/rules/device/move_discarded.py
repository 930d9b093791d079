"""The result of `tensor.to(...)`, `.cuda()` or `.cpu()` is thrown away.

A module moves in place, but a tensor does not: the call returns a copy, and the tensor stays where it was.
It is information for a value that only looks like a tensor, if the project has a class with a `shape` whose `to`
moves in place, and for a move that only tries whether a device works.

## Bad

```python
import torch

batch = torch.randn(3, 4)
batch.cuda()
```

## Good

```python
import torch

batch = torch.randn(3, 4)
batch = batch.cuda()
```

## Fix

Assign the result. It is not marked safe, because the code after it has so far run with the tensor unmoved.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.place import Place
from torchwise.library.events import MoveDiscarded
from torchwise.library.facts.device import How
from torchwise.project.bindings import root_name, walk
from torchwise.project.project import Project
from torchwise.rules import edits, syntax
from torchwise.rules.api import uses
from torchwise.rules.finding import Edit
from torchwise.rules.rule import INFORMATION, WARNING, Judge, Report, Rule
from torchwise.rules.wording import quoted

RULE = Rule("TW106", "move-discarded", __doc__)


def _has_tensor_lookalike(project: Project) -> bool:
    files = filter(None, map(project.readable_module, project.index.files_matching(r"def shape\(self")))
    methods = (node for file in files for node in ast.walk(file.tree) if getattr(node, "name", "") == "to")
    return any(not any(isinstance(node, ast.Return) and node.value for node in ast.walk(to)) for to in methods)


def _goes_to_its_leader(event: MoveDiscarded) -> bool:
    """`y.to(x.device)`, where `y` was computed from `x`."""
    source, target = event.source, event.target
    return source.follows and target.follows and target.leader.removesuffix(".device`") == source.leader[:-1]


def _is_trial(at: Place, tensor: Place) -> bool:
    """A move that ends a `try`, of a variable that is not used again, only asks whether a device works."""
    block, function = at.statement.parent, syntax.function_around(at)
    if not (function and block and isinstance(block.node, ast.Try) and block.node.body[-1] is at.statement.node):
        return False
    names = (node for node in walk(function.node) if isinstance(node, ast.Name))
    is_used = any(node.id == tensor.text and node.lineno > at.span.end_line for node in names)
    return isinstance(tensor.node, ast.Name) and not is_used


@RULE.on(MoveDiscarded)
def _check(event: MoveDiscarded, judge: Judge) -> Iterator[Report]:
    node = event.at.node
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute) or root_name(node.func.value) is None:
        return
    tensor = event.at.to(node.func.value)
    name = quoted(tensor, "the tensor")
    message = f"`.{node.func.attr}()` returns a moved copy of {name}, which is thrown away. Only modules move in place."
    origin = event.source.origin
    notes = [(origin.at if origin else None, f"{name} stays on the device that it gets here")]
    fix = edits.fix(f"Assign the result to {name}", [Edit(edits.start(event.at), f"{tensor.text} = ")], safe=False)
    is_idle = event.source.same(event.target) and not event.source.is_cpu
    is_idle = is_idle or _goes_to_its_leader(event) or _is_trial(event.at, tensor)
    is_idle = is_idle or (event.target.is_cpu and uses.is_displayed(judge.it, event.at))
    may_be_other = (origin is None or origin.how is How.ARGUMENT) and judge.it.reads.ask(_has_tensor_lookalike)
    yield Report(
        INFORMATION if is_idle or may_be_other or event.target.is_cpu and event.source.is_cpu else WARNING,
        message,
        event.at,
        notes,
        [fix],
        raises=False,
        is_intrinsic=True,
    )
