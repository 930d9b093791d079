"""A learning rate or another option is assigned to the optimizer itself.

An optimizer reads its options from `param_groups`. `optimizer.lr = ...` only makes a new attribute, so the rate
stays as it was.

## Bad

```python
import torch

optimizer = torch.optim.SGD(torch.nn.Linear(4, 1).parameters(), lr=0.1)
optimizer.lr = 0.01
```

## Good

```python
import torch

optimizer = torch.optim.SGD(torch.nn.Linear(4, 1).parameters(), lr=0.1)
for group in optimizer.param_groups:
    group["lr"] = 0.01
```

## Fix

Write it to each group. It is not marked safe, because the option starts to take effect.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.events import AttributeRead, AttributeStored
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.optim import OPTIMIZER
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule, named

RULE = Rule("TW627", "option-set-on-optimizer", __doc__)
_OPTIONS = {"lr": "lr", "learning_rate": "lr", "momentum": "momentum", "weight_decay": "weight_decay", "betas": "betas"}
_READ = "option read"


def _in_groups(event: AttributeStored) -> Fix | None:
    at, statement = event.at, event.at.statement
    indent, node = statements.indentation(statement), statement.node
    if indent is None or not isinstance(node, ast.Assign) or node.targets != [at.node]:
        return None
    if not isinstance(at.node, ast.Attribute) or syntax.is_bound_at("group", at):
        return None
    step = statements.indent_step(statement)
    loop = f"for group in {at.to(at.node.value).text}.param_groups:"
    text = f'{loop}\n{indent}{step}group["{_OPTIONS[event.name]}"]'
    return edits.fix("Set it in each group", edits.replace(at, text), safe=False)


@RULE.on(AttributeStored)
def _check(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    owner = event.owner
    if event.name not in _OPTIONS or not isinstance(owner, Instance) or isinstance(owner.cls, Class):
        return
    if owner.is_a(OPTIMIZER):
        judge.recall(RULE, dict[Value, Place])[owner] = event.at
        message = f"An optimizer never reads an attribute `{event.name}`; its options are in `param_groups`."
        fixes, unless = [_in_groups(event)], [(_READ, event.at)]
        yield Report(WARNING, message, event.at, fixes=fixes, raises=False, is_intrinsic=True, unless=unless)


@RULE.on(AttributeRead, named("param_groups"))
def _read(event: AttributeRead, judge: Judge) -> None:
    """A program that also handles the groups keeps the attribute for its own use."""
    if store := judge.recall(RULE, dict[Value, Place]).get(event.owner):
        statement = event.at.statement.node
        if isinstance(statement, ast.For | ast.Assign):
            judge.evidence.add((_READ, store))
