"""`backward()` is called on a tensor that has no graph.

torch raises "element 0 of tensors does not require grad and does not have a grad_fn". Either nothing that went
into it requires grad, or the graph was cut on the way: by `no_grad`, `detach`, `argmax`, `.item()`, NumPy or
`torch.tensor(...)`.

## Bad

```python
import torch

model = torch.nn.Linear(4, 3)
guess = model(torch.randn(2, 4)).argmax(1).float()
guess.mean().backward()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 3)
guess = model(torch.randn(2, 4)).softmax(1) @ torch.arange(3.0)
guess.mean().backward()
```

## Fix

Where the cut is a `torch.tensor(...)` or `.item()`, the fix takes it out. Do not set `requires_grad` on the loss:
that hides the error, and nothing trains.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.library.events import Backward
from torchwise.rules import syntax
from torchwise.rules.autograd.graph_cut import cut_name, mend
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW205", "backward-without-graph", __doc__)


@RULE.on(Backward)
def _check(event: Backward, judge: Judge) -> Iterator[Report]:
    grad = event.root.grad
    if event.call is None or grad.requires is not False or (grad.cut is None and _may_have_one(event, judge)):
        return
    name, cut = sentence(quoted(event.call.source(event.root), "this tensor")), grad.cut
    why = f"{cut_name(cut)} on {judge.line(cut.at)} cut it" if cut else "nothing that went into it requires grad"
    notes = [
        (cut.at if cut else None, "The graph ends here"),
        (grad.at, "Grad is turned off here"),
        (event.root.at, "It is computed here"),
    ]
    yield Report(ERROR, f"{name} has no graph to go back through: {why}.", event.at, notes, [cut and mend(cut)])


def _may_have_one(event: Backward, judge: Judge) -> bool:
    """On another path, or from the later turns of a `while` loop, which are not followed."""
    function = syntax.function_around(event.at)
    loops = (node for node in ast.walk(function.node) if isinstance(node, ast.While)) if function else ()
    return judge.it.is_conditional or any((loop.end_lineno or 0) < event.at.span.line for loop in loops)
