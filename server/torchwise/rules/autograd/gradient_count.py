"""A custom Function's `backward` does not return one gradient for each input of `apply`.

torch raises "returned an incorrect number of gradients". Inputs that are no tensors count too, and get `None`.
Extra values at the end are allowed if they are `None`. A `backward` that does nothing but return `None`s gets
information, as it is seldom meant to run.

## Bad

```python
import torch

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor

Scale.apply(torch.ones(3, requires_grad=True), 2.0).sum().backward()
```

## Good

```python
import torch

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor, None

Scale.apply(torch.ones(3, requires_grad=True), 2.0).sum().backward()
```

## Fix

Add `None` for the missing ones. It is not marked safe, because one of them may need a real gradient.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.functions import Descriptor, Function
from torchwise.engine.place import Place
from torchwise.library import table
from torchwise.library.events import FunctionApplied
from torchwise.project.assignments import assignments_in
from torchwise.project.bindings import dotted_name, own_nodes
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit, Fix
from torchwise.rules.rule import INFORMATION, WARNING, Judge, Report, Rule

RULE = Rule("TW210", "gradient-count", __doc__)


@RULE.on(FunctionApplied)
def _check(event: FunctionApplied, judge: Judge) -> Iterator[Report]:
    member = event.cls.lookup(judge.it, "backward")
    backward = member.function if isinstance(member, Descriptor) else member
    if (
        not isinstance(backward, Function)
        or not isinstance(backward.node, ast.FunctionDef)
        or event.call.partial
        or event.call.kwargs
    ):
        return
    judge.it.reads.unit(backward.file, backward.node.lineno)
    wanted, via = len(event.call.args), None if backward.file is judge.it.file else event.call.at.via or event.call.at
    for node in (node for statement in backward.node.body for node in own_nodes(statement)):
        if not isinstance(node, ast.Return) or node.value is None:
            continue
        count = _count(node.value, backward.node)
        extra = node.value.elts[wanted:] if isinstance(node.value, ast.Tuple) else []
        if count is not None and (count < wanted or any(isinstance(item, ast.BinOp | ast.Call) for item in extra)):
            at = Place(backward.file, node, via)
            fix = _pad(at.to(node.value), count, wanted) if 0 < count < wanted else None
            message = (
                f"`backward` returns {count} gradient{'s' * (count != 1)}, "
                f"but `apply` on {judge.line(event.call.at)} has {wanted} input{'s' * (wanted != 1)}."
            )
            yield Report(
                INFORMATION if _gives_no_gradient(backward.node) else WARNING,
                message,
                at,
                [(event.call.at, "Each of these inputs needs a gradient or `None`")],
                [fix],
                is_intrinsic=True,
            )


def _gives_no_gradient(backward: ast.FunctionDef) -> bool:
    """Such a `backward` marks an op that is never differentiated, as a search for neighbours is."""
    nodes = [node for statement in backward.body for node in own_nodes(statement)]
    read = {node.id for node in nodes if isinstance(node, ast.Name)}
    own = {dotted_name(store.target) for store in assignments_in(backward)}
    return read <= own - {parameter.arg for parameter in backward.args.args}


def _pad(returned: Place, count: int, wanted: int) -> Fix | None:
    node, held = returned.node, syntax.value_of(returned, was_read=False)
    last = returned.to(node.elts[-1]) if isinstance(node, ast.Tuple) else returned
    holds_tuple = isinstance(node, ast.Name) and (count > 1 or (held is not None and isinstance(held.node, ast.Tuple)))
    spread = [Edit(edits.start(returned), "*")] if holds_tuple else []
    changes = [*spread, Edit(edits.end(last), ", None" * (wanted - count))]
    return edits.fix("Return `None` for the rest", changes, safe=False)


def _count(value: ast.expr, function: ast.FunctionDef, depth: int = 0) -> int | None:
    """How many values an expression gives, where its form shows that."""
    if isinstance(value, ast.Tuple):
        return None if any(isinstance(item, ast.Starred) for item in value.elts) else len(value.elts)
    if isinstance(value, ast.BinOp | ast.UnaryOp):
        return (
            None
            if any(
                isinstance(node, ast.Tuple | ast.List) or getattr(node, "id", "") == "tuple" for node in ast.walk(value)
            )
            or isinstance(value.op, ast.Add)
            else 1
        )
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
        rows = table.rows(f"torch.Tensor.{value.func.attr}")
        return 1 if rows and all(row.returns == "tensor" for row in rows) else None
    if not isinstance(value, ast.Name) or depth > 2:
        return None
    stores = [
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Name) and node.id == value.id and isinstance(node.ctx, ast.Store)
    ]
    assigned = [store.value for store in assignments_in(function) if store.target in stores]
    counts = {_count(item, function, depth + 1) for item in assigned if not isinstance(item, ast.Constant)}
    if not stores:
        return 1 if any(parameter.arg == value.id for parameter in function.args.args) else None
    return counts.pop() if len(counts) == 1 and len(assigned) == len(stores) else None
