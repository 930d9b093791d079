"""A loaded checkpoint is read under a key that it was not saved with, which raises `KeyError`.

Often the file holds a bare state dict, while the reader expects a dict around it. Only files that the same run
saves are known.

## Bad

```python
import torch

model = torch.nn.Linear(4, 2)
torch.save({"model_state": model.state_dict()}, "last.pt")
model.load_state_dict(torch.load("last.pt", map_location="cpu")["model_state_dict"])
```

## Good

```python
import torch

model = torch.nn.Linear(4, 2)
torch.save({"model_state": model.state_dict()}, "last.pt")
model.load_state_dict(torch.load("last.pt", map_location="cpu")["model_state"])
```

## Fix

Use the saved key that is most alike, if there is one. It is a guess, so it is not marked safe.
"""

from __future__ import annotations

import ast
import difflib
from collections.abc import Iterator

from torchwise.library.checkpoints.events import KeyMissing
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import listed

RULE = Rule("TW809", "missing-checkpoint-key", __doc__)


@RULE.on(KeyMissing)
def _check(event: KeyMissing, judge: Judge) -> Iterator[Report]:
    at = event.at
    if not isinstance(at.node, ast.Subscript) or not event.present or syntax.is_tried(at) or judge.it.splits:
        return
    message = f"This checkpoint has no `{event.key}`: {judge.line(event.saved_at)} saves {listed(event.present)}."
    alike = next(iter(difflib.get_close_matches(event.key, event.present, 1)), "")
    is_literal = isinstance(at.node.slice, ast.Constant) and alike.isidentifier()
    changes = edits.replace(at.to(at.node.slice), f'"{alike}"') if is_literal else None
    fix = edits.fix(f"Read `{alike}`", changes, safe=False)
    yield Report(ERROR, message, at, [(event.saved_at, "It is saved here")], [fix])
