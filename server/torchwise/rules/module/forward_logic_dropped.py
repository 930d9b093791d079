"""A model is rebuilt as `nn.Sequential(*model.children())`, which loses what its `forward` does between the layers.

`children()` lists layers, not steps. A `flatten`, a functional activation or a skip connection written in `forward`
is not among them, so the new model raises a size error or quietly computes something else. Layers that form a plain
chain are not reported.

## Bad

```python
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(4, 4)
        self.embed = nn.Linear(4, 4)
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.embed(torch.relu(self.hidden(x))))

extractor = nn.Sequential(*list(Net().children())[:-1])
print(extractor(torch.ones(1, 4)))
```

## Good

```python
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(4, 4)
        self.embed = nn.Linear(4, 4)
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.embed(torch.relu(self.hidden(x))))

extractor = Net()
extractor.head = nn.Identity()
print(extractor(torch.ones(1, 4)))
```

## Fix

Replace the head with `nn.Identity()`, or list the layers with the missing steps between them. There is no automatic
fix.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from torchwise.engine.events import Called
from torchwise.engine.functions import Function
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.library import table
from torchwise.library.events import ModuleRan
from torchwise.library.nn.containers import SEQUENTIAL
from torchwise.library.nn.members import MODULE
from torchwise.library.others.classifiers import NETWORK
from torchwise.project.assignments import assignment
from torchwise.project.bindings import dotted_name
from torchwise.rules import syntax
from torchwise.rules.rule import WARNING, Judge, Note, Report, Rule, to_api
from torchwise.rules.surroundings import as_module, kind_of
from torchwise.rules.wording import quoted

RULE = Rule("TW515", "forward-logic-dropped", __doc__)
_FLATTENS_IN_FORWARD = re.compile(r"resnet|resnext|vgg|alexnet|densenet|mobilenet|efficientnet")
_NO_CHANGE = frozenset({"contiguous", "clone", "to", "float", "cuda", "size", "dim", "dropout"})


class _Flow(NamedTuple):
    """How a value in `forward` came about."""

    layer: str
    """The last layer that it went through."""
    step: ast.expr | None = None
    """What was done to it since."""


class _Rebuild(NamedTuple):
    model: Instance
    kept: slice
    layers: list[str]


def _rebuilds(judge: Judge) -> dict[ast.AST, _Rebuild]:
    """By the call of `Sequential`."""
    return judge.recall(RULE, dict)


@RULE.on(Called, to_api(f"{MODULE}.children", f"{NETWORK}.children"))
def _note_rebuild(event: Called, judge: Judge) -> None:
    model = as_module(getattr(event.callee, "receiver", None))
    if model is None:
        return
    kept = slice(None)
    for outer in syntax.ancestors(event.call.at):
        node = outer.node
        if isinstance(node, ast.Subscript) and kept == slice(None) and (bounds := _bounds(node.slice)):
            kept = bounds
        elif isinstance(node, ast.Call) and syntax.last_name(outer) == "Sequential" and len(node.args) == 1:
            _rebuilds(judge)[node] = _Rebuild(
                model, kept, [name for name, value in model.attributes() if as_module(value)]
            )
            return
        elif not isinstance(node, ast.Starred) and syntax.last_name(outer) != "list":
            return


def _bounds(node: ast.expr) -> slice | None:
    if not isinstance(node, ast.Slice) or node.step is not None:
        return None
    texts = [None if bound is None else ast.unparse(bound) for bound in (node.lower, node.upper)]
    if not all(text is None or re.fullmatch(r"-?\d+", text) for text in texts):
        return None
    return slice(*(None if text is None else int(text) for text in texts))


@RULE.on(ModuleRan)
def _check(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    """A `Sequential` that is only sliced or walked is fine, so wait for a call."""
    rebuilt = event.module
    found = _rebuilds(judge).pop(rebuilt.at.node, None) if rebuilt.cls.api == SEQUENTIAL else None
    if found is None:
        return
    model, kept, layers = found
    notes: list[Note] = [(event.call.at, "It is called here")]
    if model.cls.api == NETWORK:
        if kept == slice(None) and not layers and _FLATTENS_IN_FORWARD.match(syntax.last_name(model.at)):
            message = "This keeps the model's layers, but loses the `flatten` that its `forward` does before the head."
            yield Report(WARNING, message, rebuilt.at, notes)
    elif lost := _lost_step(judge.it, model, layers[kept]):
        first, step, second = lost
        message = (
            f"This keeps the layers of `{kind_of(model)}`, but loses {quoted(step, 'the step')}, "
            f"which its `forward` does between `{first}` and `{second}`."
        )
        yield Report(WARNING, message, rebuilt.at, [(step, "This is no layer, so it is left out"), *notes])


def _lost_step(it: Interpreter, model: Instance, kept: list[str]) -> tuple[str, Place, str] | None:
    """Follows the straight-line start of `forward`."""
    forward = model.cls.lookup(it, "forward")
    if not isinstance(forward, Function) or not isinstance(forward.node, ast.FunctionDef) or not forward.node.args.args:
        return None
    it.reads.unit(forward.file, forward.node.lineno)
    this = forward.node.args.args[0].arg
    variables: dict[str, _Flow | None] = {}
    lost: list[tuple[str, Place, str]] = []

    def follow(node: ast.AST) -> _Flow | None:
        if isinstance(node, ast.Name):
            return variables.get(node.id)
        flow = next(filter(None, [follow(inner) for inner in ast.iter_child_nodes(node)]), None)
        owner, _, name = (dotted_name(node.func) or "").rpartition(".") if isinstance(node, ast.Call) else ("", "", "")
        if owner == this and name in model.fields:
            if flow and flow.step and flow.layer in kept and name in kept:
                lost.append((flow.layer, Place(forward.file, flow.step), name))
            return _Flow(name)
        if flow and isinstance(node, ast.expr) and _is_step(Place(forward.file, node)):
            return flow._replace(step=node)
        return flow

    for statement in forward.node.body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.Return | ast.Expr):
            break
        flow = follow(statement.value) if statement.value else None
        if store := assignment(statement):
            variables.update({target.id: flow for target in store.targets if isinstance(target, ast.Name)})
    return lost[0] if lost else None


def _is_step(step: Place) -> bool:
    function = getattr(step.node, "func", step.node)
    is_imported = isinstance(function, ast.Name) and step.file.full_name(function).startswith("torch.")
    name = syntax.last_name(step) if is_imported or isinstance(function, ast.Attribute) else ""
    is_known = any(table.exists(f"{space}.{name}") for space in ("torch.Tensor", "torch", "torch.nn.functional"))
    return isinstance(step.node, ast.BinOp) or (is_known and name not in _NO_CHANGE)
