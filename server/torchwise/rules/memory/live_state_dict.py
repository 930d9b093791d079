"""A `state_dict()` is kept as a snapshot while training goes on.

Its tensors are the model's own weights, not copies, and `dict.copy()` does not change that. The "best" weights
that are loaded or saved later are simply the latest.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
best = model.state_dict()
model(torch.randn(2, 4)).sum().backward()
optimizer.step()
model.load_state_dict(best)
```

## Good

```python
import copy
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
best = copy.deepcopy(model.state_dict())
model(torch.randn(2, 4)).sum().backward()
optimizer.step()
model.load_state_dict(best)
```

## Fix

Copy it with `copy.deepcopy`. It is not marked safe, because other weights are then restored.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.classes import Instance
from torchwise.engine.heap import entries
from torchwise.engine.place import Place
from torchwise.library.events import SnapshotUsed
from torchwise.library.nn import members
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW308", "live-state-dict", __doc__)
_BUILDS_OPTIMIZER = re.compile(r"\boptim\.\w+\(")


@RULE.on(SnapshotUsed)
def _check(event: SnapshotUsed, judge: Judge) -> Iterator[Report]:
    state = event.state
    if isinstance(state.module, Instance):
        storages = [weight.facts.memory.only for weight in members.parameters(state.module)]
        steps = [
            (write.time, write.at) for storage in storages if storage for write in storage.writes if write.how == "step"
        ]
    else:
        steps = [] if _trains_only_others(state.at) else list(entries(judge.it.state, "steps"))
    is_left = state.loop is not None and state.loop not in judge.it.loops
    step = next(
        (at for time, at in steps if time > state.time or (is_left and state.loop and time > state.loop.mark.time)),
        None,
    )
    # FSDP assembles a full state dict from the shards, so that is a copy.
    is_gathered = any(syntax.last_name(manager) == "state_dict_type" for manager in _managers_around(state.at))
    if step is not None and not is_gathered and state.at.statement != event.call.at.statement:
        message = (
            f"This `state_dict()` holds the live weights, which the step on {judge.line(step)} changes. "
            f"So {judge.line(event.call.at)} gets the latest weights, not a snapshot."
        )
        notes = [(event.call.at, "It is used as a snapshot here"), (step, "This changes the weights in it")]
        yield Report(
            WARNING,
            message,
            state.at,
            notes,
            [edits.fix("Take a deep copy", _deep_copy(state.at), safe=False)],
            raises=False,
            is_intrinsic=True,
        )


def _trains_only_others(taken: Place) -> bool:
    """Whether the function builds its optimizers from other models than the one whose state it takes."""
    function, owner = syntax.function_around(taken), syntax.receiver_text(taken)
    text = function.text if function and owner and _BUILDS_OPTIMIZER.search(function.text) else ""
    trained = set(re.findall(r"(\w+)\.(?:named_)?parameters\(", text))
    return bool(trained) and trained.isdisjoint(str(owner).split("."))


def _managers_around(at: Place) -> list[Place]:
    blocks = (outer.node for outer in syntax.ancestors(at) if isinstance(outer.node, ast.With))
    return [at.to(item.context_expr) for block in blocks for item in block.items]


def _deep_copy(at: Place) -> list[Edit] | None:
    name = syntax.spelling(at, "copy.deepcopy")
    if name is not None:
        return edits.wrap(at, f"{name}(", ")")
    body = at.file.tree.body
    first = next(
        (
            node
            for node in body
            if isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", "") != "__future__"
        ),
        None,
    )
    imported = (
        statements.insert_before(at.to(first), "import copy") if first and not at.file.bindings.slice("copy") else None
    )
    return imported and [*imported, *edits.wrap(at, "copy.deepcopy(", ")")]
