"""A leaf that requires grad, or a view that autograd cannot rewrite, is changed in place while grad mode is on.

torch raises "a leaf Variable that requires grad is being used in an in-place operation". Hand-written updates and
initialisation belong under `torch.no_grad()`. The views that `chunk`, `split` and `unbind` return cannot be
written in place either, while they are part of a graph.

## Bad

```python
import torch

w = torch.randn(3, requires_grad=True)
w.sum().backward()
w -= 0.1 * w.grad
```

## Good

```python
import torch

w = torch.randn(3, requires_grad=True)
w.sum().backward()
with torch.no_grad():
    w -= 0.1 * w.grad
```

## Fix

Put the write under `torch.no_grad()`. It is not marked safe, because a write that was meant to be differentiated
needs the out-of-place form instead.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.library.events import Written
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.autograd.modes import is_grad_on
from torchwise.rules.autograd.saved_tensor_modified import out_of_place
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW202", "leaf-modified", __doc__)


@RULE.on(Written)
def _check(event: Written, judge: Judge) -> Iterator[Report]:
    target, write = event.target, event.write
    if (
        not isinstance(target, Tensor)
        or write.how in ("step", "out")
        or not write.is_certain
        or not is_grad_on(judge, target.grad)
    ):
        return
    grad, name = target.grad, sentence(quoted(write.target, "this tensor"))
    base = grad.base.grad if isinstance(grad.base, Tensor) else grad
    if grad.split_at is not None:
        message = f"{name} is one of several views from {judge.line(grad.split_at)}, which autograd does not allow to be changed in place."
        yield Report(ERROR, message, write.at, [(grad.split_at, "The views are made here")], [out_of_place(write)])
    elif base.is_leaf:
        message = f"{name} is {'a view of ' * (base is not grad)}a leaf that requires grad, so it cannot be changed in place while grad mode is on."
        statement, torch = write.at.statement, edits.spelling(write.at, "torch")
        is_alone = write.at.is_discarded or isinstance(write.at.node, ast.stmt)
        guard = edits.enclose(statement, f"with {torch}.no_grad():") if torch and is_alone else None
        fixes = [
            edits.fix("Do it under `no_grad()`", guard, safe=False),
            out_of_place(write) if write.how != "item" else None,
        ]
        yield Report(
            ERROR,
            message,
            write.at,
            [(base.at, "It starts to require grad here")],
            fixes,
            cause=base.at if write.how == "item" else None,
        )
