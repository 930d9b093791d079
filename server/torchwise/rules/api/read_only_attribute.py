"""A tensor's `device`, `dtype` or `shape` is assigned to, or a property of a Lightning or Transformers model.

NumPy allows the last two. A tensor only reports them, and raises `AttributeError`. So do those models for their
`device`, and Lightning's for `hparams`, `logger`, `global_step` and the like. That is a warning, as the first
releases of Lightning allowed it.

## Bad

```python
import torch

x = torch.zeros(6)
x.shape = (2, 3)
```

## Good

```python
import torch

x = torch.zeros(6)
x = x.reshape((2, 3))
```

## Fix

Assign the result of `.to()` or `.reshape()`. It is not marked safe, because other names keep the old tensor.
A model's attribute needs another name, for which there is no automatic fix.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.events import AttributeStored
from torchwise.engine.instances import Instance
from torchwise.library.others.pretrained import PRETRAINED
from torchwise.library.tensor import Tensor
from torchwise.library.training.steps import is_lightning_module
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import as_module, is_users

RULE = Rule("TW914", "read-only-attribute", __doc__)
_METHODS = {"device": "to", "dtype": "to", "shape": "reshape"}
_TRANSFORMERS = re.compile(r"transformers\.(?:\w+\.)*(?!TF|Flax)\w*PreTrainedModel")
_PROPERTIES = {
    "Lightning": (
        "device", "dtype", "hparams", "logger", "loggers", "global_step", "current_epoch", "global_rank", "local_rank",
        "on_gpu",
    ),
    "Transformers": ("device", "dtype"),
}  # fmt: skip


@RULE.on(AttributeStored)
def _check(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    at, tensor = event.at, event.owner
    if event.name not in _METHODS or not isinstance(tensor, Tensor) or not isinstance(at.node, ast.Attribute):
        return
    if tensor.shape.rank is None or judge.it.splits or judge.it.is_dispatching or syntax.is_probed(at):
        return
    method, owner, value = _METHODS[event.name], dotted_name(at.node.value), at.assigned
    changes = [*edits.replace(at, owner), *edits.wrap(value, f"{owner}.{method}(", ")")] if owner and value else None
    fix = edits.fix(f"Use `.{method}()`", None if tensor.is_parameter else changes, safe=False)
    yield Report(
        ERROR, f"A tensor's `{event.name}` cannot be assigned. `.{method}()` gives a new one.", at, fixes=[fix]
    )


def _library_of(model: Instance) -> str | None:
    if is_lightning_module(model):
        return "Lightning"
    bases = getattr(model.cls, "unknown_bases", ())
    return "Transformers" if model.is_a(PRETRAINED) or any(map(_TRANSFORMERS.fullmatch, bases)) else None


@RULE.on(AttributeStored)
def _check_model(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    model, name, at = event.owner, event.name, event.at
    if name not in _PROPERTIES["Lightning"] or not isinstance(model, Instance) or model.cls.intercepts_stores:
        return
    library = _library_of(model)
    if library is None or name not in _PROPERTIES[library] or model.cls.lookup(judge.it, name):
        return
    if is_users(at) and not as_module(event.value) and not syntax.is_probed(at) and not syntax.tests_around(at):
        message = f"`{name}` is a property of every {library} model, and cannot be assigned."
        advice = " Call `self.save_hyperparameters()`." if name == "hparams" else ""
        yield Report(WARNING, message + advice, at, is_intrinsic=True)
