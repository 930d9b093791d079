"""A custom Function is run by calling an instance, or its `forward`, rather than `apply`.

Calling an instance raises "Legacy autograd function with non-static forward method". Calling `forward` raises
nothing, and silently skips the custom `backward`.

## Bad

```python
import torch

class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad

Reverse()(torch.ones(3, requires_grad=True))
```

## Good

```python
import torch

class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad

Reverse.apply(torch.ones(3, requires_grad=True))
```

## Fix

Call `apply`. It is safe for an instance, which always raised. For `forward` it is not, because gradients change.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import Invoked
from torchwise.library import process
from torchwise.library.events import FunctionCalled
from torchwise.library.nn.functions import FUNCTION
from torchwise.rules import edits
from torchwise.rules.finding import Edit
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule

RULE = Rule("TW211", "function-without-apply", __doc__)


@RULE.on(FunctionCalled)
def _instance(event: FunctionCalled, judge: Judge) -> Iterator[Report]:
    at, name = event.call.at, event.cls.name
    called = at.node.func if isinstance(at.node, ast.Call) else None
    changes = None
    if isinstance(called, ast.Call) and not called.args and not called.keywords:
        changes = edits.replace(at.to(called), f"{at.to(called.func).text}.apply")
    elif called is not None and not isinstance(called, ast.Call):
        changes = edits.suffix(at.to(called), ".apply")
    message = f"An instance of `{name}` cannot be called. A Function runs through `{name}.apply`."
    yield Report(
        ERROR,
        message,
        at,
        [(event.cls.at, "This is an autograd Function")],
        [edits.fix("Call `apply`", changes, safe=True)],
        is_intrinsic=True,
    )


@RULE.on(Invoked)
def _forward(event: Invoked, judge: Judge) -> Iterator[Report]:
    owner, at, it = event.function.owner, event.call.at, judge.it
    if owner is None or FUNCTION not in owner.natives or getattr(event.function.node, "name", "") != "forward":
        return
    is_inside = any(
        frame.function and frame.function.owner and FUNCTION in frame.function.owner.natives for frame in it.frames
    )
    if (
        is_inside
        or not isinstance(at.node, ast.Call)
        or not owner.lookup(it, "backward")
        or process.grad_mode(it) is not True
    ):
        return
    renamed, given = edits.rename(at, "apply"), [at.to(node) for node in at.node.args]
    has_context = isinstance(event.function.node, ast.FunctionDef) and not owner.lookup(it, "setup_context")
    dropped = (
        [Edit(edits.between(edits.start(given[0]), edits.start(given[1])), "")]
        if len(given) > 1 and has_context
        else None
    )
    fix = edits.fix(
        "Call `apply`", renamed and (renamed if not has_context else dropped and [*renamed, *dropped]), safe=False
    )
    message = f"Calling `forward` directly skips `{owner.name}.backward`. A Function runs through `{owner.name}.apply`."
    yield Report(
        WARNING, message, at, [(owner.at, "This is an autograd Function")], [fix], raises=False, is_intrinsic=True
    )
