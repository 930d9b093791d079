"""A module is called with arguments that its `forward` does not take.

It raises `TypeError`. Type checkers miss it, because `nn.Module.__call__` accepts anything. A `Sequential` takes one
input, and passes exactly one value from each layer to the next, even if that is a tuple. A loss needs its target, and
`MultiheadAttention` a query, a key and a value.

## Bad

```python
import torch
from torch import nn

class Masked(nn.Module):
    def forward(self, x, mask):
        return x * mask

stack = nn.Sequential(Masked(), Masked())
print(stack(torch.ones(3), torch.ones(3)))
```

## Good

```python
import torch
from torch import nn

class Masked(nn.Module):
    def forward(self, x, mask):
        return x * mask

x = torch.ones(3)
for layer in nn.ModuleList([Masked(), Masked()]):
    x = layer(x, torch.ones(3))
```

## Fix

Pass what `forward` takes. For layers with several inputs, loop over a `ModuleList`. There is no automatic fix.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.functions import Function
from torchwise.engine.heap import entries
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.sequences import List
from torchwise.library.events import ModuleRan
from torchwise.library.nn.containers import SEQUENTIAL
from torchwise.library.nn.members import CHILDREN
from torchwise.library.nn.module import PRE_HOOKS
from torchwise.library.nn.stack import module_calls
from torchwise.library.others.graph_layers import GRAPH_LAYER
from torchwise.project.bindings import dotted_name
from torchwise.rules import syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.surroundings import is_users, kind_of, mentions

RULE = Rule("TW517", "forward-arguments", __doc__)
_WALKS = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp, ast.DictComp)


@RULE.on(ModuleRan)
def _check(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    module, call, it = event.module, event.call, judge.it
    if call.partial or module.stand_in or module.cls.is_opaque or "forward" in module.fields:
        return
    forward, count = module.cls.lookup(it, "forward"), len(call.values()) - 1
    if forward is not None and forward.api == f"{SEQUENTIAL}.forward" and count > 1:
        message = f"A `Sequential` takes one input, but gets {count}."
        note = (module.at, "It is made here")
    elif forward is not None and count < (needed := _inputs_of(forward.api or "")):
        message = f"A `{kind_of(module)}` needs {needed} inputs, but gets {count}."
        note = (module.at, "It is made here")
    elif isinstance(forward, Function) and isinstance(forward.node, ast.FunctionDef):
        if forward.node.decorator_list or forward.node.name != "forward" or forward.bind(it, call) is not None:
            return
        spec = ast.unparse(forward.node.args).partition(",")[2].strip()
        given = f"{count} argument{'s' * (count != 1)}" + "".join(f", `{name}`" for name in call.kwargs)
        message = f"`{kind_of(module)}.forward` takes `({spec})`, which does not fit this call ({given})."
        note = (Place(forward.file, forward.node), "It is defined here")
    else:
        return
    if _is_certain(it, module, call.at) and not mentions(it, call.at, r"\.forward *=[^=]"):
        yield Report(ERROR, message, call.at, [note])


def _inputs_of(forward: str) -> int:
    """The least that a library's layer takes, where that is more than one."""
    layer = forward.removesuffix(".forward")
    if not layer.startswith("torch.nn."):
        return 2 if layer == GRAPH_LAYER else 0
    return 3 if layer.endswith(".MultiheadAttention") else 2 if layer.endswith(("Loss", ".Transformer")) else 0


def _is_certain(it: Interpreter, module: Instance, at: Place) -> bool:
    """A layer picked from a container, or by an option, may be only one of those that could be here."""
    if (
        it.splits
        or it.is_dispatching
        or (at.file is not it.file and any(given.arg is None for given in getattr(at.node, "keywords", ())))
        or entries(module, PRE_HOOKS)
        or syntax.tests_around(at)
        or syntax.is_probed(at)
        or not is_users(at)
    ):
        return False
    for outer, call in module_calls(it):
        children = outer.fields.get(CHILDREN)
        if call.at == at and not (isinstance(children, List) and children.items.exact):
            return False
    function = getattr(at.node, "func", at.node)
    if it.entry is not None and f"isinstance({dotted_name(function)}," in Place(it.file, it.entry).text:
        return False
    if isinstance(function, ast.Name):
        return not any(
            isinstance(outer.node, _WALKS) and _binds(outer.node, function.id) for outer in syntax.ancestors(at)
        )
    return dotted_name(function) is not None or function is module.at.node


def _binds(loop: ast.AST, name: str) -> bool:
    return any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) for node in ast.walk(loop)
    )
