"""Two layers get the same name, so the later one replaces the earlier.

Nothing raises. In a `Sequential`, the later layer even takes the earlier one's position. This covers names in an
`OrderedDict` or a dict of layers, `add_module`, and an attribute that `__init__` assigns twice without using it.

## Bad

```python
from collections import OrderedDict
from torch import nn

model = nn.Sequential(OrderedDict([
    ("dense", nn.Linear(4, 4)),
    ("act", nn.ReLU()),
    ("dense", nn.Linear(4, 4)),
]))
```

## Good

```python
from collections import OrderedDict
from torch import nn

model = nn.Sequential(OrderedDict([
    ("dense1", nn.Linear(4, 4)),
    ("act", nn.ReLU()),
    ("dense2", nn.Linear(4, 4)),
]))
```

## Fix

Give each layer its own name. Where the name is a string, the fix picks a free one. It is not marked safe, because
the model gains a layer.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from torchwise.engine.dicts import Dict
from torchwise.engine.events import AttributeStored, Called
from torchwise.engine.functions import Frame
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.engine.sequences import Ordered
from torchwise.engine.values import Value
from torchwise.library.nn import members
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import as_module, is_users, kind_of, method_name

RULE = Rule("TW505", "duplicate-layer-name", __doc__)
_MAPPINGS = frozenset({"collections.OrderedDict", "builtins.dict", "torch.nn.ModuleDict"})


class _Added(NamedTuple):
    at: Place
    layer: Instance
    frame: Frame


@RULE.on(Called, lambda topic: topic.api in _MAPPINGS or topic.api.endswith(".add_module"))
def _check_call(event: Called, judge: Judge) -> Iterator[Report]:
    api = event.callee.api
    if api in _MAPPINGS:
        yield from _check_mapping(event.call.get(0), syntax.argument(event.call.at, 0, "modules"))
    else:
        yield from _check_added(event, judge)


def _check_mapping(given: Value | None, source: Place | None) -> Iterator[Report]:
    """Only names that are written out count: the same pair seen twice may be two turns of a loop."""
    keys: list[Value] = []
    if isinstance(given, Ordered) and given.items.exact:
        pairs = [pair.items.values for pair in given.items.values if isinstance(pair, Ordered)]
        distinct = {(constant(pair[0]), pair[1]): pair[0] for pair in pairs if len(pair) == 2 and as_module(pair[1])}
        keys = list(distinct.values())
    named = [(constant(key), getattr(key, "at", None)) for key in keys]
    if isinstance(given, Dict) and source and isinstance(source.node, ast.Dict):
        literals = [key for key in source.node.keys if isinstance(key, ast.Constant)]
        if any(map(as_module, given.values().values)):
            named = [(key.value, source.to(key)) for key in literals]
    first: dict[object, Place] = {}
    for name, at in named:
        if at is not None and isinstance(name, str) and is_users(at):
            if name in first:
                yield _report(name, at, first[name], _rename(at, {other for other, _ in named}))
            first.setdefault(name, at)


def _check_added(event: Called, judge: Judge) -> Iterator[Report]:
    at, name = event.call.at, constant(event.call.get(0, "name"))
    owner, layer = as_module(getattr(event.callee, "receiver", None)), as_module(event.call.get(1, "module"))
    written = syntax.argument(at, 0, "name")
    if owner is None or layer is None or written is None or not isinstance(name, str) or not is_users(at):
        return
    added: dict[tuple[Instance, str], _Added] = judge.recall(RULE, dict)
    before, added[owner, name] = added.get((owner, name)), _Added(at, layer, judge.it.frame)
    if before is None or before.frame is not judge.it.frame or before.layer is layer:
        return
    if before.layer in members.modules(layer) or before.at.statement.node not in at.block:
        return
    if before.at != at:
        yield _report(name, written, before.at, _rename(written, set(owner.fields)))
    elif isinstance(written.node, ast.Constant) and isinstance(getattr(at.statement.parent, "node", None), ast.For):
        message = f"Every turn of the loop adds a layer named `{name}`, so only the last one is kept."
        yield Report(WARNING, message, written, raises=False, is_intrinsic=True)


@RULE.on(AttributeStored)
def _check_attribute(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    owner, layer, at = as_module(event.owner), as_module(event.value), event.at
    if owner is None or layer is None or method_name(judge.it.frame) != "__init__":
        return
    before, record = as_module(owner.fields.get(event.name)), members.stored(owner, event.name)
    if before is None or record is None or before is layer or record.at == at or not is_users(at):
        return
    block: list[ast.AST] = [*at.block]
    if record.at.statement.node not in block or before.at.statement.node is not record.at.statement.node:
        return
    if len(getattr(record.at.statement.node, "targets", ())) > 1:
        return  # it has another name too
    since = block[block.index(record.at.statement.node) + 1 : block.index(at.statement.node) + 1]
    if not since or any(_may_read(statement, at) for statement in since):
        return
    is_harmless = before.at.text == layer.at.text and not members.parameters(layer)
    is_placeholder = kind_of(before) == "Identity" or (
        members.CHILDREN in before.fields and not members.children(before)
    )
    if not is_harmless and not is_placeholder and not _only_adds_options(before.at, layer.at):
        yield _report(event.name, at, record.at, None)


def _only_adds_options(first: Place, second: Place) -> bool:
    """The same layer again, with more keywords, is a correction and no second layer."""
    return re.match(rf"{re.escape(first.code.removesuffix(')'))}, \w+=", second.code) is not None


def _may_read(statement: ast.AST, attribute: Place) -> bool:
    name = dotted_name(attribute.node) or ""
    owner = name.rpartition(".")[0]
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and dotted_name(node) == name:
            return True
        if isinstance(node, ast.Call) and (dotted_name(node.func) or "").rpartition(".")[0] == owner:
            return True
    return False


def _report(name: str, at: Place, first: Place, fix: Fix | None) -> Report:
    message = f"A layer is already named `{name}`. This one replaces it, so the earlier layer is lost."
    notes = [(first, f"The first `{name}` is here")]
    return Report(WARNING, message, at, notes, [fix], raises=False, is_intrinsic=True)


def _rename(key: Place, taken: set[object]) -> Fix | None:
    name = key.node.value if isinstance(key.node, ast.Constant) else None
    if not isinstance(name, str) or name not in key.text:
        return None
    free = next(f"{name}_{count}" for count in itertools.count(2) if f"{name}_{count}" not in taken)
    return edits.fix(f"Name it `{free}`", edits.replace(key, key.text.replace(name, free, 1)), safe=False)
