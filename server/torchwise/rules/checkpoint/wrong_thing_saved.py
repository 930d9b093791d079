"""`torch.save` gets the `state_dict` method rather than its result, or something else that it cannot save.

Saving the method succeeds, but it pickles the whole model, and what comes back is no state dict. Swapped arguments
raise, and so does a whole model that holds a lambda or is defined inside a function: "Can't pickle local object".

## Bad

```python
import torch

model = torch.nn.Linear(4, 2)
torch.save(model.state_dict, "weights.pt")
```

## Good

```python
import torch

model = torch.nn.Linear(4, 2)
torch.save(model.state_dict(), "weights.pt")
```

## Fix

Call the method, or swap the arguments. It is not marked safe, because the file then holds something else.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from torchwise.engine.calls import Builtin
from torchwise.engine.dicts import Dict
from torchwise.engine.events import AttributeRead
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value, leaves
from torchwise.library.checkpoints.events import FileSaved
from torchwise.library.checkpoints.paths import FilePath
from torchwise.library.loading.pickling import local_part
from torchwise.library.nn.members import is_module, modules
from torchwise.library.nn.state import StateDict
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, named
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW808", "wrong-thing-saved", __doc__)
_AS_PROPERTY = r"@property\s+def state_dict\b"


@RULE.on(AttributeRead, named("state_dict"))
def _note_method(event: AttributeRead, judge: Judge) -> None:
    is_method = isinstance(event.value, Builtin) or (
        isinstance(event.value, Symbolic) and event.value.root.label != "self"
    )
    parent = event.at.file.parent(event.at.node)
    if not is_method or (isinstance(parent, ast.Call) and parent.func is event.at.node):
        return
    if isinstance(event.value, Builtin) or not judge.it.reads.ask(reads.project_matches, _AS_PROPERTY):
        judge.recall(RULE, dict[Value, Place])[event.value] = event.at


def _with_submodules(value: Value) -> Sequence[Value]:
    return modules(value) if isinstance(value, Instance) and is_module(value) else [value]


@RULE.on(FileSaved)
def _check(event: FileSaved, judge: Judge) -> Iterator[Report]:
    call, value = event.call, event.value
    for leaf in leaves(value):
        if (at := judge.recall(RULE, dict[Value, Place]).get(leaf)) is not None:
            message = f"{sentence(quoted(at, 'this'))} is not called, so the method is saved rather than the weights."
            fix = edits.fix("Call it", edits.suffix(at, "()"), safe=False)
            yield Report(WARNING, message, at, [(call.at, "It is saved here")], [fix], raises=False)
    objects = [part for leaf in leaves(value) for part in _with_submodules(leaf)]
    local = next(filter(None, (local_part(judge.it, part) for part in objects)), None)
    if local is not None and call.get(2, "pickle_module") is None and not call.partial and not syntax.is_tried(call.at):
        message = f"What is saved here needs {local[0]}, which cannot be pickled."
        yield Report(WARNING, message, call.at, [(local[1], "It is defined here")])
    target = call.get(1)
    is_path = isinstance(value, FilePath) or value.types == ("builtins.str",)
    if is_path and (isinstance(target, StateDict | Dict | Tensor) or is_module(target)):
        first, second = (syntax.argument(call.at, position, "") for position in (0, 1))
        changes = [*edits.replace(first, second.text), *edits.replace(second, first.text)] if first and second else None
        fix = edits.fix("Swap the arguments", changes, safe=False)
        yield Report(ERROR, "`torch.save` takes the object first, and the path second.", call.at, fixes=[fix])
