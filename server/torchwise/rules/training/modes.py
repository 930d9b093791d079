"""What the rules about training and eval mode share."""

from __future__ import annotations

import ast

from torchwise.engine.instances import Instance
from torchwise.engine.values import Value
from torchwise.library.nn import members
from torchwise.library.nn.parallel import DISTRIBUTED, PARALLEL
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, statements
from torchwise.rules.finding import Fix
from torchwise.rules.training.timeline import Act, Kind, Timeline


def _unwrapped(module: Instance) -> Instance:
    inner = module.fields.get("module") if module.is_a(PARALLEL) or module.is_a(DISTRIBUTED) else None
    return inner if isinstance(inner, Instance) else module


def is_same(first: Value | None, second: Value | None) -> bool:
    return contains(first, second) and contains(second, first)


def contains(outer: Value | None, inner: Value | None) -> bool:
    """Whether a module is the other, or has it among its descendants. A parallel wrapper counts as its module."""
    if isinstance(outer, Instance) and isinstance(inner, Instance):
        return outer is inner or _unwrapped(inner) in members.modules(outer)
    return outer is not None and outer is inner


def _is_trained_by(timeline: Timeline, module: Value | None, step: Act) -> bool:
    if isinstance(module, Instance) and step.tensors:
        return any(
            tensor in step.tensors and tensor.grad.requires is not False for tensor in members.parameters(module)
        )
    return any(act.subject is module and not act.call.values() for act in timeline.before(step, Kind.TRAIN))


def training_step(timeline: Timeline, run: Act) -> Act | None:
    """The step that trains a module on this run of it."""
    backward = timeline.next(run, Kind.BACKWARD) if run.has_grad is not False else None
    if backward is None or backward.turns != run.turns:
        return None
    for act in timeline.after(backward, Kind.STEP, Kind.TRAIN, Kind.CLEAR):
        if act.kind is Kind.STEP and act.goes_with(run) and _is_trained_by(timeline, run.subject, act):
            return act
        if act.kind is not Kind.STEP and (act.kind is Kind.TRAIN or not act.is_within(run)):
            return None
    return None


def set_mode(run: Act, method: str) -> Fix | None:
    node = run.at.node
    name = dotted_name(node.func) if isinstance(node, ast.Call) else None
    if name is None:
        return None
    line = f"{name}.{method}()"
    return edits.fix(f"Call `{line}` first", statements.insert_before(run.at.statement, line), safe=False)
