"""A plain tensor is assigned to an attribute that is a registered parameter or layer.

torch raises "cannot assign 'torch.FloatTensor' as parameter". Arithmetic on a parameter gives a plain tensor, and so
does moving it to a GPU; on the CPU that move changes nothing, which hides the mistake.

## Bad

```python
import torch

table = torch.nn.Embedding(3, 4)
table.weight = torch.ones(3, 4)
```

## Good

```python
import torch

table = torch.nn.Embedding(3, 4)
table.weight.data = torch.ones(3, 4)
```

## Fix

Assign to `.data`, which keeps the parameter that an optimizer may hold. It is not marked safe, because no gradient
goes back through such an assignment. If one should, keep the result under another name.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeStored
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.scalars import Plain
from torchwise.engine.values import Value
from torchwise.library.nn.members import stored
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import as_module, mentions

RULE = Rule("TW518", "parameter-overwritten", __doc__)
_TAKES_OUT = r"\bdel \w+\.\w+\n|delattr\(|\._parameters\b"
_NEVER_THEIR_INPUT = frozenset({
    "abs", "add", "cat", "clamp", "clip", "clone", "detach", "div", "empty", "exp", "eye", "FloatTensor", "from_numpy",
    "full", "index_select", "log", "masked_fill", "matmul", "mean", "mm", "mul", "normalize", "ones", "ones_like",
    "permute", "rand", "randn", "randn_like", "relu", "repeat", "sigmoid", "softmax", "stack", "sub", "sum", "t",
    "Tensor", "tensor", "transpose", "unsqueeze", "view", "where", "zeros", "zeros_like",
})  # fmt: skip
"""Other calls, such as `contiguous`, may give back the parameter that they got."""


@RULE.on(AttributeStored)
def _check_layer(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    module, new = as_module(event.owner), event.value
    old = as_module(module.fields.get(event.name)) if module and _is_plain_data(new) else None
    if module and old and not judge.it.splits and not _may_differ(module, event, judge):
        message = f"`{event.name}` is a layer, so it can only be given another module or `None`."
        yield Report(ERROR, message, event.at, [(old.at, "The layer is built here")])


def _is_plain_data(value: Value) -> bool:
    if isinstance(value, Tensor):
        is_made = value.shape.rank is not None and isinstance(value.at.node, ast.Call | ast.BinOp)
        return is_made and not value.is_parameter
    return isinstance(value, Plain) and value.kind in ("int", "float")


def _may_differ(module: Instance, event: AttributeStored, judge: Judge) -> bool:
    """Whether the class stores in its own way, or unseen code may have taken the member out, as pruning does."""
    if module.cls.is_opaque or module.cls.intercepts_stores:
        return True
    return OPEN in module.fields and (module is not judge.it.frame.receiver or mentions(judge.it, event.at, _TAKES_OUT))


def _is_of_other_option(module: Instance, event: AttributeStored, judge: Judge) -> bool:
    """With no caller in sight, what one branch registers may be absent wherever another assigns it."""
    record = stored(module, event.name) if judge.it.is_assuming else None
    return record is not None and bool(syntax.tests_around(record.at) and syntax.tests_around(event.at))


@RULE.on(AttributeStored)
def _check(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    module, new = as_module(event.owner), event.value
    old = module.fields.get(event.name) if module and isinstance(new, Tensor) else None
    if module is None or not isinstance(old, Tensor) or not old.is_parameter or not isinstance(new, Tensor):
        return
    if new.is_parameter or new.facts.memory.only is None or _may_differ(module, event, judge):
        return
    if _is_of_other_option(module, event, judge):
        return
    name, device = syntax.last_name(new.at), new.facts.device
    is_moved = name in ("to", "cuda") and old.facts.device.is_cpu and (device.is_gpu or device.is_chosen)
    is_computed = isinstance(new.at.node, ast.BinOp) or getattr(new.at.node, "attr", "") == "data"
    if not (is_moved or is_computed or name in _NEVER_THEIR_INPUT):
        return
    message = f"`{event.name}` is a parameter, so it cannot be given a plain tensor."
    message += " Moving one to a GPU gives such a tensor." if is_moved else ""
    fix = edits.fix("Assign to its `.data`", [Edit(edits.end(event.at), ".data")], safe=False)
    severity = WARNING if is_moved and not device.is_gpu else ERROR
    yield Report(severity, message, event.at, [(old.at, "It becomes a parameter here")], [fix])
