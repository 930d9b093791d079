"""A write goes into a tensor made by `expand`, whose rows are all the same memory.

Writing one element changes it in every row. An op over the whole tensor raises "more than one element of the
written-to tensor refers to a single memory location". Filling it with one number is legal.

## Bad

```python
import torch

table = torch.zeros(1, 4).expand(3, 4)
table += torch.randn(3, 4)
```

## Good

```python
import torch

table = torch.zeros(1, 4).expand(3, 4).clone()
table += torch.randn(3, 4)
```

## Fix

Clone the expanded tensor. It is not marked safe, because writes then stop reaching the original.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.events import Written
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW302", "write-to-expanded", __doc__)
_RAISE = frozenset({"add", "sub", "mul", "div", "copy", "relu", "clamp", "pow", "neg", "exp", "sigmoid", "tanh", "abs"})


@RULE.on(Written)
def _check(event: Written, judge: Judge) -> Iterator[Report]:
    target, op, write = event.target, event.op, event.write
    if not isinstance(target, Tensor) or op is None or op.name in ("fill", "zero") or not write.is_certain:
        return
    expanded = target.facts.memory.expanded_at
    if expanded is None:
        return
    part = op.args.get("indexed", target)
    repeats = isinstance(part, Tensor) and part.facts.layout.repeats(part.shape)
    is_fill = op.name == "setitem" and (
        event.value is None or isinstance(event.value, Tensor) and event.value.shape.rank == 0
    )
    if (
        repeats
        and is_fill
        and isinstance(part, Tensor)
        and len(repeats) == len(target.facts.layout.repeats(target.shape))
    ):
        return  # every row is meant to get it
    raises = (
        bool(repeats) and (op.name in _RAISE or (op.name == "setitem" and not is_fill)) and target.shape.is_concrete
    )
    effect = "this write raises" if raises else "this write lands in all of them"
    message = (
        f"{sentence(quoted(write.target, 'this tensor'))} repeats the same memory ({judge.line(expanded)}), so {effect}."
        if raises
        else f"The rows of {quoted(write.target, 'this tensor')} are the same memory ({judge.line(expanded)}), so {effect}."
    )
    fix = edits.fix("Clone it after expanding", edits.suffix(expanded, ".clone()"), safe=False)
    yield Report(
        ERROR if raises else WARNING,
        message,
        write.at,
        [(expanded, "This repeats memory without copying it")],
        [fix],
        expanded,
        raises,
    )
