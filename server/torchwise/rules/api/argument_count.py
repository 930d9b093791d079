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

Pass the arguments that the message names. There is no automatic fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.api import names
from torchwise.library.api.version import measured_version, torch_version
from torchwise.library.tensor import Tensor
from torchwise.rules import syntax
from torchwise.rules.api import uses
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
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
