"""`.grad` is used as a tensor while it is `None`.

A gradient is `None` until a backward reaches its tensor, and again after `zero_grad()`. A tensor that did not require
grad during the forward pass never gets one.

## Bad

```python
import torch

w = torch.randn(3, requires_grad=True)
for _ in range(2):
    w.grad.zero_()
    (w * w).sum().backward()
```

## Good

```python
import torch

w = torch.randn(3, requires_grad=True)
for _ in range(2):
    if w.grad is not None:
        w.grad.zero_()
    (w * w).sum().backward()
```

## Fix

A statement that clears the gradient gets a test for `None`, which is safe. Any other use has to move between
`backward()` and `zero_grad()`, or needs `requires_grad_()` before the forward pass.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchwise.engine.events import Released
from torchwise.engine.heap import implies
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.library.api.version import torch_version
from torchwise.library.events import Escaped, FlagSet, GradRead
from torchwise.library.nn.members import is_module
from torchwise.library.tensor import HAS_GRAD, Tensor
from torchwise.project import reads
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.training.timeline import Act, Kind, Timeline, timeline_of
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW216", "gradient-is-none", __doc__)
_UNFILTERED = re.compile(r"[\w.]+\.parameters\(\)|\[[\w., ]+\]")


@dataclass
class _Notes:
    last_escape: int = -1
    """The timeline's length when unseen code last got a graph, which it may have gone back through."""
    has_callback: bool = False
    frozen_early: dict[Place, bool] = field(default_factory=dict)
    """For each place that turns a flag off, whether no gradient could exist yet."""


@RULE.on(Escaped)
def _note_escape(event: Escaped, judge: Judge) -> None:
    if event.tensor.facts.grad.requires is not False:
        judge.notes(_Notes).last_escape = len(timeline_of(judge).acts)


@RULE.on(Released)
def _note_callback(event: Released, judge: Judge) -> None:
    judge.notes(_Notes).has_callback = True


@RULE.on(FlagSet)
def _note_freezing(event: FlagSet, judge: Judge) -> None:
    if event.value is False:
        known = judge.notes(_Notes).frozen_early
        is_early = known.get(event.at, True) and _is_new(judge, event.tensor)
        known[event.at] = is_early and not _passes_since(judge, 0) and event.tensor.grad.requires is not None


@RULE.on(GradRead)
def _check(event: GradRead, judge: Judge) -> Iterator[Report]:
    tensor, grad = event.tensor, event.tensor.grad
    if grad.requires is None or grad.is_retained or not _is_used_as_tensor(event.at) or _is_doubtful(judge, event.at):
        return
    name = quoted(event.at.to(getattr(event.at.node, "value", event.at.node)), "this tensor")
    if grad.requires is False:
        if grad.at is None or judge.notes(_Notes).frozen_early.get(grad.at):
            message = f"{sentence(name)} does not require grad, so its `.grad` is `None`."
            yield Report(
                ERROR, message, event.at, [(grad.at or tensor.at, "It needs no grad from here")], cause=tensor.at
            )
    elif grad.node is not None and isinstance(grad.node.leaf, Tensor):
        yield from _check_leaf(judge, event.at, name, grad.node.leaf, grad.node.born)


def _is_doubtful(judge: Judge, at: Place) -> bool:
    """A test may keep this tensor away, or some of the run has not been followed."""
    it = judge.it
    if it.may_be_kept_away or it.is_exhausted or timeline_of(judge).is_abandoned:
        return True
    is_tested = any(isinstance(key, tuple) and HAS_GRAD in key for key in it.path)
    is_tested = is_tested or any(".grad" in test for test in syntax.conditions_around(at)) or syntax.is_probed(at)
    return is_tested or it.reads.ask(reads.file_matches, at.file.path, r"(?<![.\w])(?:eval|exec)\(")


def _check_leaf(judge: Judge, at: Place, name: str, leaf: Tensor, flagged: int) -> Iterator[Report]:
    clear = _last_clear(judge.it, timeline_of(judge), leaf)
    if clear is None and not _is_new(judge, leaf):
        return
    passes = _passes_since(judge, clear.position + 1 if clear else 0)
    if not passes and clear:
        message = f"`zero_grad()` on {judge.line(clear.at)} has set the gradient of {name} to `None`."
        yield Report(ERROR, message, at, [(clear.at, "This clears it")], [_guard(at)])
    elif not passes:
        yield Report(ERROR, f"No backward has run yet, so the gradient of {name} is `None`.", at, fixes=[_guard(at)])
    elif all(act and isinstance(act.subject, Tensor) and _made(act.subject) < flagged < act.time for act in passes):
        message = f"{sentence(name)} did not require grad yet when the loss was computed, so its `.grad` is `None`."
        yield Report(ERROR, message, at, [(leaf.grad.at, "This comes after the forward pass")])


def _made(root: Tensor) -> int:
    return max(root.born, root.grad.node.born if root.grad.node else 0)


def _passes_since(judge: Judge, position: int) -> list[Act | None]:
    """What may have stored a gradient. `None` stands for unseen code."""
    acts = [act for act in timeline_of(judge).acts[position:] if act.kind in (Kind.BACKWARD, Kind.UNSEEN)]
    notes = judge.notes(_Notes)
    has_escaped = notes.has_callback or notes.last_escape >= position
    return [*(act if act.kind is Kind.BACKWARD else None for act in acts), *[None] * has_escaped]


def _last_clear(it: Interpreter, timeline: Timeline, leaf: Tensor) -> Act | None:
    """A `zero_grad()` of torch's own, with its default of dropping the gradients."""
    for act in reversed(timeline.of(Kind.CLEAR)):
        owner = act.subject
        is_stock = isinstance(owner, Instance) and (is_module(owner) or _holds_all(owner, act))
        if is_stock and not act.call.values() and leaf in act.tensors and implies(it.path, act.path):
            return act if torch_version(it) >= (2, 0) else None
    return None


def _holds_all(optimizer: Instance, clear: Act) -> bool:
    """What a filter picks is not known, so the engine lists every candidate."""
    given = syntax.argument(optimizer.at, 0, "params")
    return bool(optimizer.cls.api and clear.is_whole and given and _UNFILTERED.fullmatch(given.code))


def _is_new(judge: Judge, tensor: Tensor) -> bool:
    """Whether this run has heard all of its life. A method's module, say, may have been trained before."""
    it = judge.it
    is_own = it.entry is None or (len(it.frames) > 1 and tensor.born > it.frames[1].scope.born)
    return is_own and tensor.born > judge.began and not tensor.grad.assumed


def _is_used_as_tensor(gradient: Place) -> bool:
    use = syntax.handed_on(gradient)
    outer = use.parent and use.parent.node
    if isinstance(outer, ast.Call) and use.node in outer.args[:1]:
        return re.fullmatch(r"torch\.(?:sign|abs|norm|sum|mean|max|clamp)", use.file.full_name(outer.func)) is not None
    if isinstance(outer, ast.Attribute | ast.Subscript):
        return outer.value is use.node and not getattr(outer, "attr", "").startswith("__")
    return isinstance(outer, ast.BinOp | ast.AugAssign) and not isinstance(outer.op, ast.Mod)


def _guard(gradient: Place) -> Fix | None:
    statement, code = gradient.statement, gradient.code
    is_clearing = re.fullmatch(rf"{re.escape(code)}(?:\.data|\.detach\(\))?\.(?:zero_\(\)|fill_\(0\))", statement.code)
    changes = statements.enclose(statement, f"if {code} is not None:") if is_clearing else None
    return edits.fix("Clear it only if there is one", changes, safe=True)
