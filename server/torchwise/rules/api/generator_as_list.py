"""The generator that `parameters()` or `children()` returns is used as a list or a tensor.

Such a generator can only be looped over, so `model.parameters()[0]`, `a.parameters() + b.parameters()` and
`len(model.children())` raise `TypeError`. Nor does it have a `device` or a `requires_grad`.

## Bad

```python
from torch import nn

first, second = nn.Linear(2, 2), nn.Linear(2, 2)
weights = first.parameters() + list(second.parameters())
```

## Good

```python
from torch import nn

first, second = nn.Linear(2, 2), nn.Linear(2, 2)
weights = list(first.parameters()) + list(second.parameters())
```

## Fix

Make it a list, which is safe.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.api import names
from torchwise.rules import edits
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW912", "generator-as-list", __doc__)
_LISTING = re.compile(r"torch\.nn\.\w+\.(?:named_)?(?:parameters|buffers|children|modules)")


@RULE.on(Called, lambda topic: _LISTING.fullmatch(topic.api) is not None)
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    at = event.call.at
    match at.parent and at.parent.node:
        case ast.Subscript(value) if value is at.node:
            use = "indexed"
        case ast.BinOp(op=ast.Add()):
            use = "added"
        case ast.Call(ast.Name("len")):
            use = "measured"
        case ast.Attribute(attr=name) if names.has("torch.Tensor", name) and not name.startswith("_"):
            message = f"{sentence(quoted(at, 'this'))} is a generator, which has no `{name}`. Loop over it."
            yield Report(ERROR, message, at, is_intrinsic=True)
            return
        case _:
            return
    fix = edits.fix("Make it a list", edits.wrap(at, "list(", ")"), safe=True)
    message = f"{sentence(quoted(at, 'this'))} is a generator, which cannot be {use}."
    yield Report(ERROR, message, at, fixes=[fix], is_intrinsic=True)
