"""`forward` is called directly on a module that has hooks, so they do not run.

Hooks are run by calling the module itself. Calling `forward` on a module without hooks is not reported.

## Bad

```python
import torch
from torch import nn

outputs = []
layer = nn.Linear(4, 2)
layer.register_forward_hook(lambda module, inputs, output: outputs.append(output))
layer.forward(torch.ones(4))
```

## Good

```python
import torch
from torch import nn

outputs = []
layer = nn.Linear(4, 2)
layer.register_forward_hook(lambda module, inputs, output: outputs.append(output))
layer(torch.ones(4))
```

## Fix

Call the module. It is not marked safe, because the hooks start to run.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead
from torchwise.engine.heap import entries
from torchwise.engine.instances import OPEN
from torchwise.library.nn.module import HOOKS, PRE_HOOKS
from torchwise.rules import edits
from torchwise.rules.finding import Edit
from torchwise.rules.rule import WARNING, Judge, Report, Rule, named
from torchwise.rules.surroundings import as_module, is_users
from torchwise.rules.wording import quoted

RULE = Rule("TW516", "forward-skips-hooks", __doc__)


@RULE.on(AttributeRead, named("forward"))
def _check(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    module, at = as_module(event.owner), event.at
    if module is None or not (entries(module, HOOKS) or entries(module, PRE_HOOKS)):
        return
    is_called = getattr(at.file.parent(at.node), "func", None) is at.node
    if not is_called or not isinstance(at.node, ast.Attribute) or judge.it.frame.receiver is module:
        return
    if not is_users(at) or OPEN in module.fields:
        return
    owner = at.to(at.node.value)
    message = f"Calling `forward` directly skips the hooks of {quoted(owner, 'this module')}."
    dropped = [Edit(edits.between(edits.end(owner), edits.end(at)), "")] if at.text.startswith(owner.text) else None
    yield Report(WARNING, message, at, fixes=[edits.fix("Call the module", dropped, safe=False)], raises=False)
