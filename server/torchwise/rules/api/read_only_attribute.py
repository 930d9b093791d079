"""A tensor's `device`, `dtype` or `shape` is assigned to.

NumPy allows the last two. A tensor only reports them, and raises `AttributeError`.

## Bad

```python
import torch

x = torch.zeros(6)
x.shape = (2, 3)
```

## Good

```python
import torch

x = torch.zeros(6)
x = x.reshape((2, 3))
```

## Fix

Assign the result of `.to()` or `.reshape()`. It is not marked safe, because other names keep the old tensor.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeStored
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule

RULE = Rule("TW914", "read-only-attribute", __doc__)
_METHODS = {"device": "to", "dtype": "to", "shape": "reshape"}


@RULE.on(AttributeStored)
def _check(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    at, tensor = event.at, event.owner
    if event.name not in _METHODS or not isinstance(tensor, Tensor) or not isinstance(at.node, ast.Attribute):
        return
    if tensor.shape.rank is None or judge.it.splits or judge.it.is_dispatching or syntax.is_probed(at):
        return
    method, owner, value = _METHODS[event.name], dotted_name(at.node.value), at.assigned
    changes = [*edits.replace(at, owner), *edits.wrap(value, f"{owner}.{method}(", ")")] if owner and value else None
    fix = edits.fix(f"Use `.{method}()`", None if tensor.is_parameter else changes, safe=False)
    yield Report(
        ERROR, f"A tensor's `{event.name}` cannot be assigned. `.{method}()` gives a new one.", at, fixes=[fix]
    )
