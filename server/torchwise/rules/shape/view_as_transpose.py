"""`view` or `reshape` is given the tensor's own sizes in another order.

It keeps the elements in memory order and only relabels them, so rows and columns get mixed up without an error.
Swapping dimensions takes `permute` or `transpose`. A result that is only printed or dropped is not reported.

## Bad

```python
import torch

images = torch.randn(2, 8, 6, 3)
channels_first = images.view(2, 3, 8, 6)
```

## Good

```python
import torch

images = torch.randn(2, 8, 6, 3)
channels_first = images.permute(0, 3, 1, 2)
```

## Fix

Use `permute`. It is not marked safe: the values change, and the result is not contiguous.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from torchwise.library.events import Reshaped
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.wording import operand_name

RULE = Rule("TW403", "view-as-transpose", __doc__)


@RULE.on(Reshaped)
def _check(event: Reshaped, judge: Judge) -> Iterator[Report]:
    op, old, new = event.op, event.source.shape, event.shape
    if op.name not in ("view", "reshape") or old.rest or new.rest or Counter(old.dims) != Counter(new.dims):
        return
    if (
        [size for size in old.dims if size != 1] == [size for size in new.dims if size != 1]
        or not event.source.facts.layout.is_contiguous
        and event.source.facts.layout.strides
    ):
        return
    if syntax.last_name(event.source.at) in ("cat", "pad"):
        return  # padding and then relabelling shifts each row by one, as relative attention does on purpose
    if op.at.is_discarded or syntax.last_name(syntax.handed_on(op.at).parent or op.at) == "print" or judge.is_in_test:
        return  # it is only shown, or compared
    if "-1" in op.at.text.rpartition(op.name)[2] and not all(isinstance(size, int) for size in old.dims):
        return
    remaining = list(enumerate(old.dims))
    order = [
        remaining.pop(next(i for i, (_, size) in enumerate(remaining) if size == wanted))[0] for wanted in new.dims
    ]
    node, changes = op.at.node, None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and op.api.startswith("torch.Tensor"):
        span = edits.between(edits.end(op.at.to(node.func)), edits.end(op.at))
        changes = [
            Edit(span._replace(column=span.column - len(node.func.attr)), f"permute({', '.join(map(str, order))})")
        ]
    message = (
        f"This relabels {operand_name(op, op.operands[0])} from {old} to {new} without moving any data, "
        "which scrambles it. Swapping dimensions takes `permute`."
    )
    fix = edits.fix("Use `permute`", changes, safe=False)
    yield Report(WARNING, message, op.at, [(event.source.at, f"This has shape {old}")], [fix], raises=False)
