"""`torch.load` may run code from the file, although the program needs only tensors from it.

A checkpoint is a pickle, and an unrestricted pickle can do anything. This reports `weights_only=False` on a load
that feeds `load_state_dict` directly, or whose file is known to hold plain data. Before torch 2.6 that was the
default, so there it also reports a load that leaves `weights_only` out.

## Bad

```python
import torch

def restore(model, path):
    model.load_state_dict(torch.load(path, map_location="cpu", weights_only=False))
```

## Good

```python
import torch

def restore(model, path):
    model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
```

## Fix

Pass `weights_only=True`. It is not marked safe, because a file with other objects in it then fails to load.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.scalars import NONE, Plain, constant
from torchwise.engine.values import is_none, leaves
from torchwise.library.api.version import spell, torch_version
from torchwise.library.checkpoints.events import FileLoaded
from torchwise.library.nn.state import StateDict
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.checkpoint.refused_pickle import SAFE_BY_DEFAULT
from torchwise.rules.rule import INFORMATION, Judge, Report, Rule

RULE = Rule("TW807", "unsafe-load", __doc__)
_OPTION_ADDED = (1, 13)


@RULE.on(FileLoaded)
def _check(event: FileLoaded, judge: Judge) -> Iterator[Report]:
    at, saved = event.call.at, event.saved
    option = event.call.arg(None, "weights_only", default=NONE)
    is_plain = saved and all(isinstance(leaf, Plain | Tensor | StateDict) for leaf in leaves(saved.value))
    if saved and not is_plain:
        return
    if is_none(option) and _OPTION_ADDED <= (version := torch_version(judge.it)) < SAFE_BY_DEFAULT:
        message = f"On torch {spell(version)}, `torch.load` runs any code in the file unless `weights_only=True`."
    elif constant(option) is False and (is_plain or _is_loaded_whole(event)):
        message = "`weights_only=False` lets the file run any code, although only tensors are needed from it."
    else:
        return
    fix = edits.fix("Load only tensors and plain data", edits.set_keyword(at, "weights_only", "True"), safe=False)
    cause = at.to(getattr(at.node, "func", at.node))
    yield Report(INFORMATION, message, at, fixes=[fix], cause=cause, raises=False)


def _is_loaded_whole(event: FileLoaded) -> bool:
    at = event.call.at
    return syntax.goes_to_load_state_dict(at) and not isinstance(at.file.parent(at.node), ast.Subscript)
