"""An in-place write changes data that belongs to someone else: the caller's array, or a dataset's stored sample.

`from_numpy` and `as_tensor` share memory with their array, and indexing gives a view. A function that then scales
its tensor in place changes its caller's data on every call; a `__getitem__` that does so changes the dataset on
every epoch. Functions that return nothing, or whose name ends in `_`, are taken to write on purpose.

## Bad

```python
import numpy as np
import torch

def prepare(images):
    batch = torch.from_numpy(images)
    batch /= 255
    return batch

prepare(np.ones(3))
```

## Good

```python
import numpy as np
import torch

def prepare(images):
    batch = torch.from_numpy(images)
    batch = batch / 255
    return batch

prepare(np.ones(3))
```

## Fix

Use the out-of-place form, or clone first. It is not marked safe, because the source stops changing.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.functions import Frame
from torchwise.library.data import DATASET
from torchwise.library.events import Written
from torchwise.library.facts.memory import Storage
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import own_nodes
from torchwise.rules import edits
from torchwise.rules.autograd.saved_tensor_modified import out_of_place
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.wording import quoted

RULE = Rule("TW305", "source-overwritten", __doc__)


@RULE.on(Written)
def _check(event: Written, judge: Judge) -> Iterator[Report]:
    storage, write, bridge = event.memory.only, event.write, event.memory.bridge
    if storage is None or write.how == "step" or not write.is_certain:
        return
    name = quoted(write.target, "this tensor")
    fix = (
        out_of_place(write)
        if isinstance(event.target, Tensor)
        else edits.fix("Use the out-of-place form", edits.out_of_place(write.at), safe=False)
    )
    for frame in judge.it.frames:
        function = frame.function
        if function is None or not isinstance(function.node, ast.FunctionDef) or not _is_from_outside(storage, frame):
            continue
        is_sample = function.node.name == "__getitem__" and function.owner and DATASET in function.owner.natives
        if (
            is_sample
            and write.how != "item"
            and not write.at.text.startswith("self.")
            and (event.op is None or event.op.name in _CUMULATIVE)
        ):
            message = (
                f"This changes {name} in place, which is the dataset's own stored sample. Every epoch changes it again."
            )
            yield Report(
                WARNING,
                message,
                write.at,
                [(bridge, "This shares memory instead of copying")],
                [fix],
                raises=False,
                is_intrinsic=True,
            )
            return
        is_shared_here = (
            bridge is not None
            and isinstance(event.target, Tensor)
            and getattr(edits.function_around(bridge), "node", None) is function.node
        )
        if is_shared_here and bridge and _is_query(function.node) and not _shares_own_state(bridge.node):
            message = f"{name} shares memory with the caller's array ({judge.line(bridge)}), so this changes the caller's data too."
            yield Report(
                WARNING,
                message,
                write.at,
                [(bridge, "This shares memory instead of copying")],
                [fix],
                raises=False,
                is_intrinsic=True,
            )
            return


_CUMULATIVE = frozenset({"add", "sub", "mul", "div", "pow", "neg", "log", "exp", "sqrt", "floor_divide", "log1p"})


def _is_from_outside(storage: Storage, frame: Frame) -> bool:
    return storage.born < frame.scope.born


def _is_query(function: ast.FunctionDef) -> bool:
    returns = (node for statement in function.body for node in own_nodes(statement) if isinstance(node, ast.Return))
    return not function.name.endswith("_") and any(node.value is not None for node in returns)


def _shares_own_state(bridge: ast.AST) -> bool:
    """An object may keep an array to write into, and a tensor may be its own staging area."""
    return not isinstance(bridge, ast.Call) or not bridge.args or ast.unparse(bridge.args[0]).startswith("self.")
