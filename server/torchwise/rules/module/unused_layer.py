"""A module builds a layer with weights that nothing ever uses.

The layer takes memory and space in checkpoints, and its `.grad` stays `None`. Often `forward` was meant to call it and
calls a neighbour twice. This is information, and a warning where it raises: in a loop that reads every parameter's
`.grad`, and under `DistributedDataParallel`, which waits for a gradient that never comes.

A layer is not reported if any file of the project reads an attribute of its name.

## Bad

```python
from torch import nn

class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 6)
        self.classifier = nn.Linear(6, 2)

    def forward(self, x):
        return self.body(x)
```

## Good

```python
from torch import nn

class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 6)

    def forward(self, x):
        return self.body(x)
```

## Fix

Use the layer or delete it. There is no automatic fix, as checkpoints saved before hold its keys.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from torchwise.engine.classes import Class
from torchwise.engine.conditions import condition_of
from torchwise.engine.events import AttributeRead, Constructed
from torchwise.engine.functions import Function
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import FALSE
from torchwise.engine.values import Choice
from torchwise.library.autograd import has_run_backward
from torchwise.library.nn import members
from torchwise.library.nn.members import MODULE
from torchwise.library.nn.parallel import DISTRIBUTED
from torchwise.library.tensor import HAS_GRAD, Tensor
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED
from torchwise.rules import syntax
from torchwise.rules.rule import INFORMATION, WARNING, Judge, Report, Rule, about
from torchwise.rules.surroundings import as_module, is_users, mentions, own_module

RULE = Rule("TW507", "unused-layer", __doc__)
_READ = r"\.{name}\b(?!{assigned})|[\"']{name}[\"'.]"
_REFLECTS = r"getattr\(\s*self\b|self\.(?:named_)?children\(|self\._modules|self\.__(?:dict|getattr)__|\beval\([^)]"


class _Unused(NamedTuple):
    name: str
    at: Place


def _modules(judge: Judge) -> list[Instance]:
    return judge.recall(RULE, list)


@RULE.on(Constructed)
def _check_module(event: Constructed, judge: Judge) -> Iterator[Report]:
    it, module = judge.it, as_module(event.instance)
    if module is None:
        return
    if own_module(module):
        _modules(judge).append(module)
    for unused in _unused(it, module) if module.stand_in else ():
        message = f"`{unused.name}` is never used, so its weights get no gradient."
        yield Report(INFORMATION, message, unused.at, raises=False, is_intrinsic=True)
    wrapped, call = as_module(module.fields.get("module")), event.call
    if module.cls.api != DISTRIBUTED or wrapped is None:
        return
    flags = [call.arg(None, name, default=FALSE) for name in ("find_unused_parameters", "static_graph")]
    if all(condition_of(it, flag).truth is False for flag in flags):
        for unused in (unused for inner in members.modules(wrapped) for unused in _unused(it, inner)):
            yield _raises(unused, call.at, "`DistributedDataParallel` waits for one, and raises in the second step")


@RULE.on(AttributeRead, about(Choice))
def _check_gradient(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    """`p.grad.norm()`, where a gradient that may be missing is a choice between a tensor and `None`."""
    key = event.owner.guard[0] if isinstance(event.owner, Choice) else None
    if not isinstance(key, tuple) or key[1:] != (HAS_GRAD,) or not has_run_backward(judge.it):
        return
    if (
        HAS_GRAD in key[0].fields
        or judge.it.is_conditional
        or syntax.tests_around(event.at)
        or syntax.is_probed(event.at)
    ):
        return
    for module in _modules(judge):
        for unused in _unused(judge.it, module, key[0]):
            yield _raises(unused, event.at, f"Their `.grad` is `None`, so reading `.{event.name}` of it raises")


def _raises(unused: _Unused, at: Place, consequence: str) -> Report:
    message = f"`{unused.name}` is never used, so its weights get no gradient. {consequence}."
    return Report(WARNING, message, at, [(unused.at, f"Nothing uses `{unused.name}`")], cause=unused.at)


def _unused(it: Interpreter, module: Instance, holding: Tensor | None = None) -> Iterator[_Unused]:
    cls = module.cls
    if cls.is_opaque or cls.natives != (MODULE,) or not isinstance(cls.lookup(it, "forward"), Function):
        return
    for name, value in module.attributes():
        layer, record = as_module(value), members.stored(module, name)
        if layer is None or record is None or not isinstance(record.at.node, ast.Attribute) or not is_users(record.at):
            continue
        is_built_in_place = getattr(record.at.statement.node, "value", None) is layer.at.node
        if not is_built_in_place or len(getattr(record.at.statement.node, "targets", ())) > 1:
            continue
        if holding is not None and holding not in members.parameters(layer):
            continue
        if mentions(it, record.at, _READ.format(assigned=ASSIGNED, name=re.escape(name))):
            continue
        files = {base.at.file.path for base in cls.mro if isinstance(base, Class)}
        if any(it.reads.ask(reads.file_matches, path, _REFLECTS) for path in files):
            return
        others = [child for child in members.children(module) if child is not layer]
        shared = {weight for child in others for weight in members.parameters(child)}
        weights = [weight for weight in members.parameters(layer) if weight.born > layer.born and weight not in shared]
        if any(weight.grad.requires for weight in weights):
            yield _Unused(name, record.at)
