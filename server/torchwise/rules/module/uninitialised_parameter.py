"""A parameter is made from uninitialised memory and never given values.

`torch.empty(m, n)` and `torch.Tensor(m, n)` allocate without filling. The parameter holds whatever was there: zeros on
one run, huge numbers or NaN on the next. One that is initialised later, or loaded from a checkpoint, is not reported.

## Bad

```python
import torch
from torch import nn

class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Parameter(torch.empty(8, 3))

    def forward(self, x):
        return x @ self.kernel
```

## Good

```python
import torch
from torch import nn

class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Parameter(torch.empty(8, 3))
        nn.init.xavier_uniform_(self.kernel)

    def forward(self, x):
        return x @ self.kernel
```

## Fix

Fill it with a function of `nn.init`. The fix picks `xavier_uniform_` for a matrix and `zeros_` otherwise. It is not
marked safe, because the right scheme depends on the model.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from torchwise.engine.calls import Call
from torchwise.engine.events import Called, Constructed
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, Number
from torchwise.engine.values import Value, leaves
from torchwise.library import table
from torchwise.library.events import Computed, Escaped
from torchwise.library.facts.memory import Storage
from torchwise.library.nn import members
from torchwise.library.nn.stack import module_calls
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import is_users, mentions, own_module
from torchwise.rules.wording import callee

RULE = Rule("TW506", "uninitialised-parameter", __doc__)
_LEGACY = frozenset({"torch.Tensor", "torch.FloatTensor", "torch.DoubleTensor", "torch.cuda.FloatTensor"})
_QUERIES = frozenset({"torch.Tensor.size", "torch.Tensor.dim", "torch.Tensor.numel", "builtins.print", "builtins.len"})
_FILLED_BY_NAME = (
    r"(?:\w_|init\w*|reset\w*|\.init\.\w+|normal|uniform|glorot|zeros|ones)\(\s*(?:tensor=)?[\w.]*\.{name}\b"
    r"|\.{name}(?:\.data\b|\[.*\] *=[^=]|\.\w+_\()|\bin\b.*\.{name}\b|[\"'][\w.]*\b{name}[\"']"
)
_FILLED_WHOLESALE = (
    r"parameters\(.*:\s*\n(?:.*\n){0,4}?.*(?:init\b|(?:uniform|normal|zero|zeros|fill|constant|copy)_\()"
    r"|load_state_dict|from_pretrained"
)


@dataclass
class _Raw:
    """Memory that nothing is known to have filled."""

    allocated: Place
    parameter: Tensor | None = None


def _raw(judge: Judge) -> dict[Storage, _Raw]:
    return judge.recall(RULE, dict)


def _storage(value: Value | None) -> Storage | None:
    return value.facts.memory.only if isinstance(value, Tensor) else None


@RULE.on(Called)
def _follow(event: Called, judge: Judge) -> None:
    api, call, raw = event.callee.api or "", event.call, _raw(judge)
    if _allocates(judge, api, call) and (storage := _storage(event.result)):
        raw[storage] = _Raw(call.at)
    elif not raw:
        return
    elif api == "torch.nn.Parameter":
        data, storage = _storage(call.get(0, "data")), _storage(event.result)
        if data in raw and storage and data and not data.writes and isinstance(event.result, Tensor):
            raw[storage] = _Raw(raw.pop(data).allocated, event.result)
    elif api.endswith(("load_state_dict", ".state_dict")) or getattr(event.callee, "step", "") == ".load_state_dict":
        raw.clear()
    elif _may_fill(api):
        given = [*call.values(), getattr(event.callee, "receiver", None)]
        for value in given:
            _settle(raw, value)


def _allocates(judge: Judge, api: str, call: Call) -> bool:
    if (api != "torch.empty" and api not in _LEGACY) or not call.args or "device" in call.kwargs or call.partial:
        return False
    if any(isinstance(size, Const) and size.value == 0 for size in call.args):
        return False
    sizes: set[Value] = judge.recall((RULE, "sizes"), set)  # a lone argument of `Tensor` may also be data
    if len(call.args) > 1:
        sizes.update(call.args)
    return api == "torch.empty" or call.args[0] in sizes or isinstance(call.args[0], Const | Number)


def _may_fill(api: str) -> bool:
    """User code is followed, or else lets the tensor escape. Of the libraries, only known ops are harmless."""
    if (
        not api
        or api in _QUERIES
        or api.startswith(("builtins.", "torch.optim.", "torch.nn.Module.", "torch.nn.Parameter"))
    ):
        return False
    return api.endswith("_") or not table.rows(api)


def _settle(raw: dict[Storage, _Raw], value: Value | None) -> None:
    for leaf in leaves(value) if value else ():
        for storage, _ in leaf.facts.memory.storages if isinstance(leaf, Tensor) else ():
            raw.pop(storage, None)


@RULE.on(Escaped)
def _note_escape(event: Escaped, judge: Judge) -> None:
    if raw := _raw(judge):
        _settle(raw, event.tensor)


@RULE.on(Computed)
def _check_use(event: Computed, judge: Judge) -> Iterator[Report]:
    """A script shows everything that happens before the first use."""
    raw, op = _raw(judge), event.op
    if not raw or judge.it.entry is not None or op.is_in_place or not module_calls(judge.it):
        return
    for operand in op.operands:
        storage = _storage(operand.tensor)
        if storage in raw and storage and not storage.writes and operand.tensor is raw[storage].parameter:
            found = raw.pop(storage)
            if not mentions(judge.it, found.allocated, r"named_parameters|\.apply\(") or not _is_filled(
                judge.it, found
            ):
                yield from _report(found, op.at)


@RULE.on(Constructed)
def _check_class(event: Constructed, judge: Judge) -> Iterator[Report]:
    """Without a caller, the project's text must show no sign of initialising it."""
    raw, module = _raw(judge), own_module(event.instance)
    if not raw or module is None or module.stand_in is None or module.cls.is_opaque:
        return
    for parameter in members.parameters(module):
        storage = _storage(parameter)
        if storage in raw and storage and not storage.writes and not _is_filled(judge.it, raw[storage]):
            yield from _report(raw.pop(storage), None)


def _target(found: _Raw) -> Place | None:
    return found.parameter.at.assigned_to if found.parameter else None


def _is_filled(it: Interpreter, found: _Raw) -> bool:
    target = _target(found)
    if target is None or not isinstance(target.node, ast.Attribute):
        return True
    by_name = _FILLED_BY_NAME.format(name=re.escape(target.node.attr))
    return mentions(it, target, by_name) or mentions(it, target, _FILLED_WHOLESALE)


def _report(found: _Raw, used: Place | None) -> Iterator[Report]:
    parameter = found.parameter
    if parameter is None or not parameter.grad.requires or not is_users(parameter.at):
        return
    message = (
        f"{callee(found.allocated, 'This call')} leaves its memory as it finds it, and nothing initialises this "
        "parameter. It may start with huge values or NaN."
    )
    notes = [(used, "It is used here")]
    yield Report(WARNING, message, parameter.at, notes, [_initialise(found, parameter)], raises=False)


def _initialise(found: _Raw, parameter: Tensor) -> Fix | None:
    target, nn = _target(found), syntax.spelling(parameter.at, "torch.nn")
    if target is None or nn is None:
        return None
    scheme = "xavier_uniform_" if (parameter.shape.rank or 0) > 1 else "zeros_"
    changes = statements.insert_after(target.statement, f"{nn}.init.{scheme}({target.text})")
    return edits.fix(f"Initialise it with `{scheme}`", changes, safe=False)
