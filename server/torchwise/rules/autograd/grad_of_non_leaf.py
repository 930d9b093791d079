"""`.grad` is read from a tensor that is not a leaf, or such a tensor is given to an optimizer.

Autograd stores gradients on leaves only. A view, a product or a `.to()` copy of a leaf is no leaf, so its `.grad`
stays `None`, and an optimizer raises "can't optimize a non-leaf Tensor".

## Bad

```python
import torch

x = torch.randn(4, requires_grad=True) * 0.1
torch.optim.SGD([x], lr=0.1)
```

## Good

```python
import torch

x = (torch.randn(4, requires_grad=True) * 0.1).detach().requires_grad_()
torch.optim.SGD([x], lr=0.1)
```

## Fix

For `.grad`, call `retain_grad()`, which is safe. For an optimizer, make the final tensor the leaf; that is not
marked safe, because gradients stop reaching the original.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.place import Place
from torchwise.library.events import GradRead, Optimized, Placed
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW207", "grad-of-non-leaf", __doc__)


def _allows_for_none(at: Place) -> bool:
    tests = [*syntax.conditions_around(at), (at.parent or at).code]
    return any(".grad is not None" in test for test in tests)


@RULE.on(GradRead)
def _read(event: GradRead, judge: Judge) -> Iterator[Report]:
    grad, made = event.tensor.grad, event.tensor.at
    if not grad.is_computed or grad.is_retained or grad.assumed == "input":
        return
    is_given = judge.it.frame.function is not None and event.tensor.born < judge.it.frame.scope.born
    if is_given and _allows_for_none(event.at):
        return  # a helper that allows for `None` is meant for any tensor
    name = quoted(event.at.to(getattr(event.at.node, "value", event.at.node)), "this tensor")
    statement = made.statement
    target = made.assigned_to and dotted_name(made.assigned_to.node)
    changes = statements.insert_after(statement, f"{target}.retain_grad()") if target else None
    message = f"{sentence(name)} is computed on {judge.line(made)}, so it is no leaf and its `.grad` is always `None`."
    notes = [(made, "This result is no leaf"), (grad.at, "The gradient goes to this leaf")]
    yield Report(
        WARNING,
        message,
        event.at,
        notes,
        [edits.fix("Keep its gradient with `retain_grad()`", changes, safe=True)],
        made,
        raises=False,
    )


@RULE.on(GradRead)
def _read_of_replaced(event: GradRead, judge: Judge) -> Iterator[Report]:
    """`w = w - rate * w.grad` under `no_grad()` leaves a tensor that is outside every graph."""
    tensor, use, made = event.tensor, event.at.parent, event.tensor.at
    if tensor.grad.requires is not False or tensor.grad.is_retained or not isinstance(made.node, ast.BinOp):
        return
    target = made.assigned_to
    is_update = target is not None and f"{target.code}.grad" in made.code and dotted_name(made.node.left) == target.code
    if is_update and use and isinstance(use.node, ast.Attribute | ast.BinOp) and not _allows_for_none(event.at):
        message = f"The update on {judge.line(made)} makes a new tensor that needs no grad, so its `.grad` is `None`."
        yield Report(ERROR, message, event.at, [(made, "Update it in place instead, as with `-=`")], cause=made)


@RULE.on(Placed)
def _note_moved_leaf(event: Placed, judge: Judge) -> None:
    """Whether the result is still the leaf depends on a device that the caller picks."""
    leaf = event.subject
    if not isinstance(leaf, Tensor) or not leaf.grad.is_leaf or leaf.is_parameter or leaf.grad.assumed:
        return
    if leaf.facts.device.is_cpu and event.device.follows and event.device.is_chosen:
        judge.recall(RULE, set[Place]).add(event.call.at)


@RULE.on(Optimized)
def _optimized(event: Optimized, judge: Judge) -> Iterator[Report]:
    grad, made = event.tensor.grad, event.tensor.at
    if grad.requires is None and made in judge.recall(RULE, set[Place]) and not event.tensor.is_parameter:
        message = f"On a GPU, the move on {judge.line(made)} gives a copy that is no leaf, and cannot be optimized."
        yield Report(WARNING, message, event.call.at, [(made, "This result is no leaf")], [_as_leaf(made)], made)
    if grad.is_computed and not grad.is_retained and not grad.assumed and not event.tensor.is_parameter:
        message = (
            f"The tensor from {judge.line(made)} is computed from another, so it is no leaf and cannot be optimized."
        )
        yield Report(
            ERROR,
            message,
            event.call.at,
            [(made, "This result is no leaf"), (grad.at, "The leaf is made here")],
            [_as_leaf(made)],
            made,
        )


def _as_leaf(made: Place) -> Fix | None:
    return edits.fix("Make the result a leaf", edits.suffix(made, ".detach().requires_grad_()"), safe=False)
