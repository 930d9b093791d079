"""Functional dropout inside a module does not follow `self.training`, so it stays on after `model.eval()`.

`F.dropout` defaults to `training=True`, and `F.scaled_dot_product_attention` always applies its `dropout_p`.
Predictions then vary from call to call and are worse than they should be.

Writing `training=True`, as Monte Carlo dropout does, is taken to be deliberate.

## Bad

```python
import torch.nn.functional as F
from torch import nn

class Noisy(nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.3)
```

## Good

```python
import torch.nn.functional as F
from torch import nn

class Noisy(nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.3, training=self.training)
```

## Fix

Pass `training=self.training`, or for attention a rate of 0 outside training. It is not marked safe, because results
in evaluation change.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.conditions import condition_of
from torchwise.engine.events import Called
from torchwise.engine.functions import Frame
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const
from torchwise.engine.values import Choice, Unknown, Value
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, surroundings, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.surroundings import method_name, receiver_name, running_module
from torchwise.rules.wording import callee

RULE = Rule("TW508", "dropout-ignores-mode", __doc__)
_DROPOUTS = frozenset(f"torch.nn.functional.dropout{axes}" for axes in ("", "1d", "2d", "3d"))
_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
_MODES = ("train", "eval", "test", "infer", "mc_", "monte", "phase", "stochastic", "deterministic", "sampl")


@RULE.on(Called, to_api(*_DROPOUTS, _ATTENTION))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    api, call, it = event.callee.api, event.call, judge.it
    if call.partial or not surroundings.is_users(call.at):
        return
    position, keyword = (4, "dropout_p") if api == _ATTENTION else (1, "p")
    rate, source = call.get(position, keyword), syntax.argument(call.at, position, keyword)
    is_off = rate is None if api == _ATTENTION else call.get(2, "training") is not None
    frame = next((frame for frame in reversed(it.frames) if running_module(frame)), None)
    module = running_module(frame) if frame else None
    if is_off or frame is None or module is None or not _runs_in_evaluation(it, module, frame, call.at):
        return
    if rate is not None and not _is_fixed(it, rate, source, module, frame):
        return
    name = callee(call.at, "This call")
    if api == _ATTENTION:
        message = f"{name} applies `dropout_p` in every mode, so attention weights are still dropped after `eval()`."
    else:
        message = f"{name} defaults to `training=True`, so it goes on dropping after `eval()`."
    this = receiver_name(frame) if frame is it.frame else None
    fix = _follow_mode(call.at, source if api == _ATTENTION else None, this) if this else None
    yield Report(WARNING, message, call.at, fixes=[fix], raises=False, is_intrinsic=True)


def _runs_in_evaluation(it: Interpreter, module: Instance, frame: Frame, at: Place) -> bool:
    """A run in training mode cannot tell. The module's methods are also analysed with the mode unknown."""
    mode = module.fields.get("training")
    if mode is None or isinstance(mode, Unknown) or condition_of(it, mode).truth:
        return False
    methods = [method_name(outer).lower() for outer in it.frames if running_module(outer)]
    if "forward" not in methods and any(word in methods[0] for word in (*_MODES, "loss", "step", "__init__")):
        return False  # it may be meant for one mode only
    places = [at, *(inner.called_at for inner in it.frames[1:] if inner.called_at)]
    return not any(_chooses_mode(test) for place in places for test in syntax.tests_around(place))


def _chooses_mode(test: Place) -> bool:
    """A test of a flag of the user's own may stand for the mode. One of the rate, such as `p > 0`, does not."""
    nodes = (node for part in syntax.spelled_out(test) for node in ast.walk(part.node))
    names = (ast.unparse(node).lower() for node in nodes if isinstance(node, ast.Name | ast.Attribute))
    return any(word in name for name in names for word in _MODES)


def _is_fixed(it: Interpreter, rate: Value, source: Place | None, module: Instance, frame: Frame) -> bool:
    """Whether the rate is not zero, and is the same in both modes."""
    if isinstance(rate, Const):
        return bool(rate.value)
    if isinstance(rate, Choice):
        return False
    if source is not None and isinstance(source.node, ast.BinOp):
        sides = [source.to(node) for node in (source.node.left, source.node.right)]
        return all(
            isinstance(side.node, ast.Constant) or _is_fixed(it, Unknown(), side, module, frame) for side in sides
        )
    path = (dotted_name(source.node) or "").split(".") if source and frame is it.frame else [""]
    if path[0] == receiver_name(frame) and len(path) > 1:
        is_switched = (
            path[-1] == "training" or module.cls.lookup(it, path[1]) is not None or _overrides_train(it, module)
        )
        return not is_switched and not (frame.function and path[1] in _assigned_in(frame))
    return any(rate is value for _, value in module.attributes()) and not isinstance(rate, Unknown)


def _overrides_train(it: Interpreter, module: Instance) -> bool:
    method = module.cls.lookup(it, "train")
    return method is not None and method.api is None


def _assigned_in(frame: Frame) -> frozenset[str]:
    node = frame.function.node if frame.function else None
    return frame.file.stored_attributes(node) if isinstance(node, ast.FunctionDef) else frozenset()


def _follow_mode(at: Place, rate: Place | None, this: str) -> Fix | None:
    if rate is None:
        changes = edits.set_keyword(at, "training", f"{this}.training")
    elif isinstance(rate.node, ast.IfExp):
        changes = None
    else:
        changes = edits.replace(rate, f"{rate.text} if {this}.training else 0.0")
    return edits.fix(f"Follow `{this}.training`", changes, safe=False)
