"""Weights pass between a wrapped model and a bare one.

`DataParallel` and `DistributedDataParallel` put `module.` in front of every key, and `torch.compile` puts
`_orig_mod.`. Loading then raises "Missing key(s) in state_dict". With `strict=False` it loads nothing, silently.

## Bad

```python
import torch

trained = torch.nn.DataParallel(torch.nn.Linear(4, 2))
torch.save(trained.state_dict(), "weights.pt")
torch.nn.Linear(4, 2).load_state_dict(torch.load("weights.pt", map_location="cpu"))
```

## Good

```python
import torch

trained = torch.nn.DataParallel(torch.nn.Linear(4, 2))
torch.save(trained.module.state_dict(), "weights.pt")
torch.nn.Linear(4, 2).load_state_dict(torch.load("weights.pt", map_location="cpu"))
```

## Fix

Save, or load into, the model inside the wrapper. It is not marked safe, because other readers of the file may
expect the old keys.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchwise.engine.events import Called
from torchwise.engine.heap import now
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.checkpoints.events import StateLoaded
from torchwise.library.checkpoints.keys import WRAPPED, keys_of_module
from torchwise.library.nn.state import StateDict, keys_of
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, to_api
from torchwise.rules.wording import quoted

RULE = Rule("TW802", "wrapper-prefix", __doc__)
_COMPILED = "_orig_mod."


class _Compiled(NamedTuple):
    """The engine gives a compiled model and its original one identity, so the variable tells them apart."""

    variable: Place
    time: int


def _compiled(judge: Judge) -> dict[Value | None, _Compiled]:
    return judge.recall(RULE, dict)


@RULE.on(Called, to_api("torch.compile"))
def _note_compiled(event: Called, judge: Judge) -> None:
    if not isinstance(event.result, Instance):
        return
    at = event.call.at
    _compiled(judge)[event.result] = _Compiled(at.assigned_to or at, now())


def _compiled_variable(judge: Judge, module: Value, call: Place, time: int) -> Place | None:
    compiled = _compiled(judge).get(module)
    receiver = syntax.receiver_of(call)
    if compiled is None or receiver is None or compiled.time > time or receiver.text != compiled.variable.text:
        return None
    is_same_scope = syntax.function_around(receiver) == syntax.function_around(compiled.variable)
    return compiled.variable if is_same_scope or isinstance(receiver.node, ast.Attribute) else None


def _prefixes(event: StateLoaded, judge: Judge) -> tuple[str | None, str | None, Place | None]:
    """What the given keys and the model's keys start with, and where the wrapper is made."""
    state, module = event.state, event.module
    given, wanted = keys_of(state).prefix, keys_of_module(judge.it, module).prefix
    source = state.module if isinstance(state, StateDict) else None
    if isinstance(state, StateDict) and given == wanted == "":
        compiled = _compiled(judge)
        if module not in compiled and (at := _compiled_variable(judge, state.module, state.at, state.time)):
            return _COMPILED, "", at
        is_bare = source not in compiled or compiled[source].time > state.time
        if is_bare and (at := _compiled_variable(judge, module, event.call.at, now())):
            return "", _COMPILED, at
    wrapper = source if given == WRAPPED else module
    return given, wanted, wrapper.at if isinstance(wrapper, Instance) else None


@RULE.on(StateLoaded)
def _check(event: StateLoaded, judge: Judge) -> Iterator[Report]:
    given, wanted, wrapped_at = _prefixes(event, judge)
    if given is None or wanted is None or given == wanted or syntax.is_tried(event.call.at):
        return
    at, taken_at = event.call.at, event.state.at if isinstance(event.state, StateDict) else None
    model = quoted(syntax.receiver_of(at), "the model")
    if given:
        message = f"These keys start with `{given}`, as they come from a wrapper, but {model} is not wrapped."
    else:
        message = f"The keys of {model} start with `{wanted}`, as it is wrapped, but these come from a bare model."
    message += "" if event.is_strict else " With `strict=False`, nothing is loaded."
    inner = (given or wanted).rstrip(".")
    wrapper = (taken_at and syntax.receiver_of(taken_at)) if given else syntax.receiver_of(at)
    is_certain = not judge.it.splits and inner == "module"
    title = "Save the model inside the wrapper" if given else "Load into the model inside the wrapper"
    fix = edits.fix(title, edits.suffix(wrapper, f".{inner}") if not judge.it.splits else None, safe=False)
    notes = [(taken_at, "The keys are taken here"), (wrapped_at, "The model is wrapped here")]
    yield Report(ERROR if event.is_strict and is_certain else WARNING, message, at, notes, [fix], is_intrinsic=True)
