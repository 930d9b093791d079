"""`view` or `reshape` is given the tensor's own sizes in another order.

It keeps the elements in memory order and only relabels them, so rows and columns get mixed up without an error.
Swapping dimensions takes `permute` or `transpose`. A result that is only printed or dropped is not reported, and
nor is the trick by which relative attention shifts its rows.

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
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.wording import operand_name

RULE = Rule("TW403", "view-as-transpose", __doc__)


@RULE.on(Reshaped)
def _check(event: Reshaped, judge: Judge) -> Iterator[Report]:
    op, old, new = event.op, event.source.shape, event.shape
    if op.name not in ("view", "reshape") or old.rest or new.rest:
        return
    before, after = ([size for size in shape.dims if size != 1] for shape in (old, new))
    is_picture = len(before) == 3 and before[-1] == 3 and after == [3, *before[:2]]
    if Counter(old.dims) != Counter(new.dims) and not is_picture:  # a picture may gain a batch of one as well
        return
    if before == after or (not event.source.facts.layout.is_contiguous and event.source.facts.layout.strides):
        return
    if syntax.last_name(event.source.at) in ("cat", "pad"):
        return  # padding and then relabelling shifts each row by one, as relative attention does on purpose
    if "shift" in getattr(getattr(syntax.function_around(op.at), "node", None), "name", "").lower():
        return
    if op.at.is_discarded or syntax.last_name(syntax.handed_on(op.at).parent or op.at) == "print" or judge.is_in_test:
        return  # it is only shown, or compared
    if "-1" in op.at.text.rpartition(op.name)[2] and not all(isinstance(size, int) for size in old.dims):
        return
    message = (
        f"This relabels {operand_name(op, op.operands[0])} from {old} to {new} without moving any data, "
        "which scrambles it. Swapping dimensions takes `permute`."
    )
    fix = edits.fix("Use `permute`", _as_permute(op, old, new) if old.rank == new.rank else None, safe=False)
    yield Report(WARNING, message, op.at, [(event.source.at, f"This has shape {old}")], [fix], raises=False)


def _as_permute(op: Op, old: Shape, new: Shape) -> list[Edit] | None:
    node, remaining = op.at.node, list(enumerate(old.dims))
    if (
        not isinstance(node, ast.Call)
        or not isinstance(node.func, ast.Attribute)
        or not op.api.startswith("torch.Tensor")
    ):
        return None
    order = [remaining.pop([size for _, size in remaining].index(wanted))[0] for wanted in new.dims]
    span = edits.between(edits.end(op.at.to(node.func)), edits.end(op.at))
    return [Edit(span._replace(column=span.column - len(node.func.attr)), f"permute({', '.join(map(str, order))})")]
