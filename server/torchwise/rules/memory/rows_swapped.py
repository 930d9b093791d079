"""The rows of a tensor are swapped or shuffled as if they were the items of a list.

`x[i]` is a view, not a value. In `x[i], x[j] = x[j], x[i]`, the first store changes what the second reads, so both
rows end up alike and one is lost. `random.shuffle` and NumPy's `shuffle` swap in just that way.

## Bad

```python
import random
import torch

rows = torch.arange(6.0).view(3, 2)
random.shuffle(rows)
```

## Good

```python
import torch

rows = torch.arange(6.0).view(3, 2)
rows = rows[torch.randperm(len(rows))]
```

## Fix

Clone what the swap reads, or index with a permutation. Neither is marked safe, because the values change, and other
names for the tensor do not see the new order.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.events import Written
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, syntax
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.wording import quoted

RULE = Rule("TW314", "rows-swapped", __doc__)


@RULE.on(Called, to_api("random.shuffle", "numpy.random.shuffle"))
def _check_shuffle(event: Called, judge: Judge) -> Iterator[Report]:
    at, rows = event.call.at, event.call.get(0)
    written, torch = syntax.argument(at, 0, "x"), syntax.spelling(at, "torch")
    if not isinstance(rows, Tensor) or rows.facts.device.kind == "unknown" or judge.it.splits or written is None:
        return
    name = dotted_name(written.node) if at.is_discarded and torch else None
    changes = edits.replace(at, f"{name} = {name}[{torch}.randperm(len({name}))]") if name else None
    message = f"Shuffling swaps views of {quoted(written, 'this tensor')}, so some rows are repeated and others lost."
    yield Report(WARNING, message, at, fixes=[edits.fix("Index with a permutation", changes, safe=False)], raises=False)


@RULE.on(Written)
def _check_swap(event: Written, judge: Judge) -> Iterator[Report]:
    statement, source = event.write.at.statement, event.value
    node = statement.node
    if not isinstance(node, ast.Assign) or not isinstance(source, Tensor) or event.write.how != "item":
        return
    targets, values = (list(getattr(side, "elts", ())) for side in (node.targets[0], node.value))
    if (
        len(targets) != 2
        or len(values) != 2
        or not all(isinstance(part, ast.Subscript) for part in (*targets, *values))
    ):
        return
    first, second = (statement.to(target).code for target in targets)
    is_swap = first != second and [statement.to(value).code for value in values] == [second, first]
    storage = source.facts.memory.only
    if is_swap and source.at.node is values[1] and storage is not None and storage is event.memory.only:
        message = f"`{first}` is a view, and has been overwritten by the time it is stored. Both end up as `{second}`."
        fix = edits.fix("Clone it", edits.suffix(source.at, ".clone()"), safe=False)
        yield Report(WARNING, message, source.at, fixes=[fix], raises=False)
