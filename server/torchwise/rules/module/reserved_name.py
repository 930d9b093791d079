"""A module uses the name of one of `nn.Module`'s own methods for something else.

`self.train = True` hides the method that `eval()` calls, here and in every model that holds this one. So does a
`train` method with arguments of its own, which is reported where `eval()` is called. A layer that is stored as
`self.modules` or `self.type` is registered, but the name still gives the method.

## Bad

```python
from torch import nn

class Net(nn.Module):
    def __init__(self, train):
        super().__init__()
        self.train = train

Net(True).eval()
```

## Good

```python
from torch import nn

class Net(nn.Module):
    def __init__(self, train):
        super().__init__()
        self.is_trained = train

Net(True).eval()
```

## Fix

There is none, because the name may be used in other files.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeStored, Called
from torchwise.engine.functions import Function, parameters
from torchwise.engine.place import Place
from torchwise.library.hints import is_plain
from torchwise.library.nn import members
from torchwise.project import reads
from torchwise.rules.rule import ERROR, INFORMATION, WARNING, Judge, Report, Rule, to_api
from torchwise.rules.surroundings import as_module, is_users, kind_of, own_module

RULE = Rule("TW519", "reserved-name", __doc__)
_METHODS = frozenset({"modules", "children", "parameters", "buffers", "type", "apply", "train", "eval", "to", "half"})


@RULE.on(AttributeStored)
def _check_store(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    name, at, it = event.name, event.at, judge.it
    module = own_module(event.owner) if name in _METHODS else None
    if module is None or module.cls.intercepts_stores or module.cls.lookup(it, "__getattribute__") or not is_users(at):
        return
    if as_module(event.value) and it.reads.ask(reads.file_matches, at.file.path, rf"\bself\.{name}\b(?! ?=[^=]|\(\))"):
        message = f"`{name}` is a method of every module, so reading it gives that method and not this layer."
        yield Report(WARNING, message, at, is_intrinsic=True)
    elif name == "train" and is_plain(it, event.value):
        is_switched = it.reads.ask(reads.project_matches, r"\.eval\(\)")
        message = "This hides the method `train`, so `train()` and `eval()` raise for this module."
        yield Report(WARNING if is_switched else INFORMATION, message, at, is_intrinsic=True)


@RULE.on(Called, to_api(f"{members.MODULE}.eval"))
def _check_eval(event: Called, judge: Judge) -> Iterator[Report]:
    root = as_module(getattr(event.callee, "receiver", None))
    for module in members.modules(root) if root and not judge.it.splits else ():
        method = module.cls.lookup(judge.it, "train") if own_module(module) else None
        if isinstance(method, Function) and isinstance(method.node, ast.FunctionDef) and not method.node.decorator_list:
            judge.it.reads.unit(method.file, method.node.lineno)
            listed = list(parameters(method.node.args))
            if sum(default is None for _, default in listed) > 2 or (len(listed) == 1 and not method.node.args.vararg):
                message = f"`eval()` calls `train(False)`, but `{kind_of(module)}` has a `train` with other arguments."
                notes = [(Place(method.file, method.node), "This replaces the method that sets the mode")]
                yield Report(ERROR, message, event.call.at, notes)
                return
