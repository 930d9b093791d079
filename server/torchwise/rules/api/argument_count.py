"""A layer, optimizer or function of torch is called without a required argument, or with too many.

It raises `TypeError`, often only when a rarely used option builds that layer. Signatures change between releases, so
on another release than the one that torchwise's tables describe this is a warning, and only for missing arguments
of layers.

## Bad

```python
from torch import nn

convolution = nn.Conv2d(3, 16)
```

## Good

```python
from torch import nn

convolution = nn.Conv2d(3, 16, kernel_size=3)
```

## Fix

Pass the arguments that the message names.
A `transpose` that is written as NumPy's becomes `permute`, which is safe.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.api import names
from torchwise.library.api.version import measured_version, torch_version
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.api import uses
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, to_api
from torchwise.rules.surroundings import as_module
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW910", "argument-count", __doc__)


@RULE.on(Called, lambda topic: names.arity(topic.api) is not None)
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    call, api = event.call, event.callee.api
    arity = names.arity(api) if api and not call.partial else None
    if api is None or arity is None:
        return
    missing = arity.missing(len(call.args), call.kwargs)
    is_excess = arity.most is not None and len(call.args) > arity.most
    if not (missing or is_excess) or not set(names.keywords(api) or ()).issuperset(call.kwargs):
        return
    if uses.called_name(judge.it, event) != api or syntax.is_probed(call.at):
        return
    is_measured, name = torch_version(judge.it) == measured_version(), sentence(callee(call.at, "this call"))
    if missing and (is_measured or as_module(event.result)):
        message = f"{name} also needs {' and '.join(f'`{parameter}`' for parameter in missing)}."
    elif is_measured and not any(isinstance(value, Tensor) for value in call.args):
        message = f"{name} takes at most {arity.most} by position, but gets {len(call.args)}."
    else:
        return
    yield Report(ERROR if is_measured else WARNING, message, call.at, is_intrinsic=True)


@RULE.on(Called, to_api("torch.Tensor.transpose"))
def _check_transpose(event: Called, judge: Judge) -> Iterator[Report]:
    """NumPy's takes every axis, or none. What is only assumed to be a tensor may be an array."""
    call, tensor = event.call, getattr(event.callee, "receiver", None)
    is_sure = isinstance(tensor, Tensor) and tensor.shape.rank is not None and not judge.it.splits
    if not is_sure or call.partial or call.kwargs or len(call.args) == 2 or syntax.is_probed(call.at):
        return
    if not judge.it.is_dispatching and not isinstance(getattr(tensor, "at", call.at).node, ast.arg):
        fix = edits.fix("Use `permute`", edits.rename(call.at, "permute") if call.args else None, safe=True)
        message = "A tensor's `transpose` swaps two dimensions. `permute` orders all of them."
        yield Report(ERROR, message, call.at, fixes=[fix])


@RULE.on(Called, to_api("torch.tensor"))
def _check_data(event: Called, judge: Judge) -> Iterator[Report]:
    call = event.call
    if len(call.args) > 1 and not call.partial and not syntax.is_probed(call.at):
        message = "`torch.tensor` takes its data as one list, and its options by keyword."
        yield Report(ERROR, message, call.at, is_intrinsic=True)
