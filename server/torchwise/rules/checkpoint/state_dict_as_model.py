"""A state dict, or the result of `load_state_dict`, is used as if it were the model.

A file saved from `state_dict()` holds only tensors, so `torch.load` gives a dict: "'collections.OrderedDict' object
has no attribute 'eval'". `load_state_dict` fills the model in place, and returns only the keys that did not match.

## Bad

```python
import torch

torch.save(torch.nn.Linear(4, 2).state_dict(), "weights.pt")
model = torch.load("weights.pt", map_location="cpu")
model.eval()
```

## Good

```python
import torch

torch.save(torch.nn.Linear(4, 2).state_dict(), "weights.pt")
model = torch.nn.Linear(4, 2)
model.load_state_dict(torch.load("weights.pt", map_location="cpu"))
model.eval()
```

## Fix

Build the model, and load the weights into it. For `model = model.load_state_dict(...)` the fix drops the assignment.
It is not marked safe, in case something reads the unmatched keys.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.place import Place
from torchwise.library.checkpoints.events import UsedAsModel
from torchwise.library.checkpoints.files import Checkpoint
from torchwise.library.nn.state import LoadResult, StateDict
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW804", "state-dict-as-model", __doc__)


def _without_assignment(call: Place) -> list[Edit] | None:
    statement, receiver = call.statement, syntax.receiver_of(call)
    node = statement.node
    if not isinstance(node, ast.Assign) or node.value is not call.node or receiver is None:
        return None
    gap = edits.between(edits.start(statement), edits.start(call))
    is_plain = [statement.to(target).text for target in node.targets] == [receiver.text]
    return [Edit(gap, "")] if is_plain and "(" not in call.file.text(gap) else None


@RULE.on(UsedAsModel)
def _check(event: UsedAsModel, judge: Judge) -> Iterator[Report]:
    value, at = event.value, event.at
    if not isinstance(at.node, ast.Call | ast.Attribute) or syntax.is_tried(at) or judge.it.splits:
        return
    subject = at.to(at.node.func if isinstance(at.node, ast.Call) else at.node.value)
    name = sentence(quoted(subject, "this"))
    lack = f"it has no `{event.name}`" if event.name else "it cannot be called"
    if isinstance(value, LoadResult):
        loaded_at = value.made_by.at
        fix = edits.fix("Drop the assignment", _without_assignment(loaded_at), safe=False)
        message = f"{name} is what `load_state_dict` returned, not the model, so {lack}."
        yield Report(ERROR, message, at, [(loaded_at, "This returns the unmatched keys")], [fix], loaded_at)
    elif isinstance(value, StateDict | Checkpoint):
        kind = "a state dict" if isinstance(value, StateDict) else "a dict"
        notes = [(value.saved_at, f"It is saved as {kind} here"), (value.at, "It is made here")]
        yield Report(ERROR, f"{name} is {kind}, not a model, so {lack}.", at, notes, cause=value.at)
