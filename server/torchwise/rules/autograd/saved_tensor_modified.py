"""A tensor that backward needs is overwritten in place.

Many ops keep an input or their result for backward: ReLU, sigmoid and softmax keep the result; a product, a
convolution and a linear layer keep inputs. Writing to that memory through any alias (`+=`, `op_()`, slice
assignment, `inplace=True`, `out=`, an optimizer step) raises "modified by an inplace operation" later, in backward.

BatchNorm, then `+=`, then ReLU is legal, since BatchNorm keeps its input and not its result.

## Bad

```python
import torch

x = torch.randn(4, requires_grad=True)
out = torch.relu(x)
out += 1
out.sum().backward()
```

## Good

```python
import torch

x = torch.randn(4, requires_grad=True)
out = torch.relu(x)
out = out + 1
out.sum().backward()
```

## Fix

Use the out-of-place form, or clone before the write. Neither is marked safe, since other aliases stop seeing the
write. Ruff's opt-in rule PLR6104 rewrites `x = x + y` to `x += y`, and so undoes this fix: leave it off.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.classes import Instance
from torchwise.engine.heap import Path, contradict, implies, learned
from torchwise.library import table
from torchwise.library.events import Backward
from torchwise.library.facts.graph import Kept, Node
from torchwise.library.facts.memory import Write
from torchwise.library.nn.layers import BUILT
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.wording import callee, quoted

RULE = Rule("TW201", "saved-tensor-modified", __doc__)


@RULE.on(Backward)
def _check(event: Backward, judge: Judge) -> Iterator[Report]:
    for node, conditions in event.nodes if event.is_whole else ():
        for kept in node.kept:
            for write, path in _later_writes(node, kept, conditions):
                is_certain = kept.is_certain and implies(judge.it.path, path) and event.call is not None
                yield _report(event, judge, node, kept, write, is_certain)
                break


def _later_writes(node: Node, kept: Kept, conditions: Path) -> Iterator[tuple[Write, Path]]:
    for storage, choice in kept.memory.storages if kept.memory.is_versioned else ():
        for write in storage.writes:
            is_possible = not contradict(choice, conditions) and not contradict(write.path, {**conditions, **choice})
            if write.time > node.born and write.is_versioned and write.is_certain and is_possible:
                yield write, {**conditions, **choice, **write.path}


def _report(event: Backward, judge: Judge, node: Node, kept: Kept, write: Write, is_certain: bool) -> Report:
    saver, target = callee(node.at, f"`{node.name}`"), quoted(write.target, "a tensor")
    if node.name not in saver.lower().replace("_", "") and node.name not in saver:
        saver = f"`{node.name}`" if saver.strip("`") == node.name else f"the `{node.name}` in {saver}"
    action = "This step changes weights" if write.how == "step" else f"This overwrites {target}"
    role = "" if write.how == "step" else f" as its {kept.role}"
    message = f"{action}, which {saver} ({judge.line(node.at)}) keeps{role} for backward. `backward()` will raise"
    message += "." if kept.is_certain else " with some of torch's kernels."
    notes = [(node.at, "This keeps the tensor for backward"), (event.at if event.call else None, "Backward fails here")]
    return Report(ERROR if is_certain else WARNING, message, write.at, notes, [out_of_place(write)])


def out_of_place(write: Write) -> Fix | None:
    at, name = write.at, write.target and dotted_name(write.target.node)
    if write.how == "inplace" and isinstance(write.layer, Instance):
        built = learned(write.layer, BUILT)
        options = list(table.layer_options(write.layer.cls.natives[0]) or ())
        flag = edits.argument(built.at, options.index("inplace"), "inplace") if built and "inplace" in options else None
        return edits.fix("Turn `inplace` off", edits.replace(flag, "False") if flag else None, safe=False)
    changes = edits.out_of_place(at) if write.how != "item" else None
    if changes and (not isinstance(at.node, ast.Call) or write.how == "inplace" or _has_twin(at.node)):
        return edits.fix("Use the out-of-place form", changes, safe=False)
    if (
        name
        and write.how in ("item", "augmented", "method")
        and isinstance(write.target and write.target.node, ast.Name)
    ):
        return edits.fix(
            f"Clone `{name}` before the write",
            edits.insert_before(at.statement, f"{name} = {name}.clone()"),
            safe=False,
        )
    return None


def _has_twin(call: ast.Call) -> bool:
    return bool(table.rows(f"torch.Tensor.{getattr(call.func, 'attr', '')[:-1]}"))
