"""One layer is repeated to fill a stack, so all positions share one set of weights.

`[block] * n` makes `n` references to the same object. The model runs, with a fraction of the parameters that its
depth suggests. Sharing that an `if` chooses, and layers without weights, are not reported. An argument
counts if its name ends in `layer`, `block` or `module`.

## Bad

```python
from torch import nn

stack = nn.Sequential(*[nn.Linear(8, 8)] * 4)
```

## Good

```python
from torch import nn

stack = nn.Sequential(*[nn.Linear(8, 8) for _ in range(4)])
```

## Fix

Build one layer for each position, or use `copy.deepcopy`. It is not marked safe, as the model gains parameters.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.events import Called, Constructed
from torchwise.engine.functions import parameters
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.sequences import List
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.library.nn import members
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.repetition import factors
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.surroundings import as_module, is_users, kind_of

RULE = Rule("TW504", "repeated-layer", __doc__)
_COPIED = "copied"
_LAYER = re.compile(r"^(?!.*(?:act|norm|drop|pool)).*(?:layer|block|module)$")
"""The name of an argument that is likely to have weights."""
_STACKS = frozenset({"torch.nn.Sequential", "torch.nn.ModuleList"})
_APPENDS = frozenset({"builtins.list.append", *(f"{stack}.append" for stack in _STACKS)})


@RULE.on(Constructed)
def _check_new_layer(event: Constructed, judge: Judge) -> Iterator[Report]:
    """`[Block()] * n`, wherever it goes."""
    listing = event.call.at.parent if as_module(event.instance) else None
    product = listing.parent if listing and isinstance(listing.node, ast.List) else None
    if product is not None and (found := factors(product.node)) and not _is_flag(judge.it, found[1]):
        for report in _report(event.instance, product):
            report.unless = [(_COPIED, event.call.at)]
            yield report


def _is_flag(it: Interpreter, count: ast.expr) -> bool:
    """`use_norm * [layer]` gives none or one."""
    function = it.frame.function
    defaults = {name.arg: default for name, default in parameters(function.node.args)} if function else {}
    default = getattr(defaults.get(dotted_name(count) or ""), "value", None)
    return isinstance(default, bool) or getattr(_value_of(it, count), "kind", None) == "bool"


@RULE.on(Called, to_api("copy.deepcopy"))
def _note_template(event: Called, judge: Judge) -> None:
    original = event.call.get(0)
    if isinstance(original, Instance):
        judge.evidence.add((_COPIED, original.at))


@RULE.on(Constructed)
def _check_stack(event: Constructed, judge: Judge) -> Iterator[Report]:
    """`[block] * n` and `[block for _ in range(n)]`, given to a container."""
    stack, it = event.instance, judge.it
    if not isinstance(stack, Instance) or stack.cls.api not in _STACKS or not isinstance(event.call.at.node, ast.Call):
        return
    for argument in event.call.at.node.args:
        node = argument.value if isinstance(argument, ast.Starred) else argument
        named = it.frame.scope.fields.get(node.id) if isinstance(node, ast.Name) else None
        listing = named.at if isinstance(named, List) else event.call.at.to(node)
        if syntax.function_around(listing) != syntax.function_around(event.call.at):
            continue
        for element in _repeated(listing.node):
            layer = _value_of(it, element)
            if layer in members.children(stack):
                yield from _report(layer, listing)
            elif isinstance(layer, Symbolic) and layer.parent is None and _LAYER.search(layer.label):
                yield from _report_argument(layer, listing)


@RULE.on(Called, to_api(*_APPENDS))
def _check_loop(event: Called, judge: Judge) -> Iterator[Report]:
    """`for _ in range(n): layers.append(block)`."""
    it, at = judge.it, event.call.at
    if not it.loops or it.loops[-1].turns != 2 or not as_module(event.call.get(0)):
        return
    loop, given = it.loops[-1].node, syntax.argument(at, 0, "module")
    if not isinstance(loop, ast.For) or at.statement.node not in loop.body or not _is_count(loop.iter):
        return
    target = (
        dotted_name(at.node.func.value)
        if isinstance(at.node, ast.Call) and isinstance(at.node.func, ast.Attribute)
        else None
    )
    rebound = {node.id for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if given and isinstance(given.node, ast.Name) and target and rebound.isdisjoint({given.node.id, target}):
        yield from _report(event.call.args[0], at)


def _is_count(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and dotted_name(node.func) == "range"


def _repeated(node: ast.AST) -> list[ast.expr]:
    if found := factors(node):
        return found[0].elts
    if isinstance(node, ast.ListComp | ast.GeneratorExp) and all(_is_count(part.iter) for part in node.generators):
        return [node.elt]
    return [*_repeated(node.left), *_repeated(node.right)] if isinstance(node, ast.BinOp) else []


def _value_of(it: Interpreter, node: ast.expr) -> Value | None:
    return it.quietly(lambda: it.evaluate(node)) if dotted_name(node) else None


def _report_argument(layer: Symbolic, at: Place) -> Iterator[Report]:
    if not syntax.tests_around(at) and is_users(at):
        message = f"This repeats `{layer.label}` rather than copying it, so every position shares its weights."
        yield Report(WARNING, message, at, raises=False)


def _report(value: Value | None, at: Place) -> Iterator[Report]:
    layer = as_module(value)
    if layer is None or not members.parameters(layer) or syntax.tests_around(at) or not is_users(at):
        return
    message = f"This repeats one `{kind_of(layer)}` rather than making new ones, so every position shares its weights."
    yield Report(WARNING, message, at, [(layer.at, "It is built only once, here")], [_build_each(at)], raises=False)


def _build_each(at: Place) -> Fix | None:
    found = factors(at.node)
    if found is None or not all(isinstance(element, ast.Call) for element in found[0].elts) or "#" in at.text:
        return None
    listing, count = found
    loop = f"for _ in range({at.to(count).text})"
    if len(listing.elts) == 1:
        text = f"[{at.to(listing.elts[0]).text} {loop}]"
    else:
        text = f"[layer {loop} for layer in {at.to(listing).text}]"
    return edits.fix("Build a new layer for each position", edits.replace(at, text), safe=False)
