"""Recognises Monte Carlo dropout: a model that runs again on the same data, which only randomness makes useful."""

from __future__ import annotations

import ast

from torchwise.engine.loops import Loop
from torchwise.engine.place import Place
from torchwise.rules.training.timeline import Act, Kind, Timeline

_REPEATING = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp, ast.DictComp)


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, context)}


def _has_fixed_input(call: Place) -> bool:
    """Whether the nearest loop assigns nothing that the call reads."""
    outer = call.parent
    while outer is not None and not isinstance(outer.node, (*_REPEATING, ast.FunctionDef)):
        outer = outer.parent
    if outer is None or isinstance(outer.node, ast.FunctionDef):
        return False
    return _names(call.node, ast.Load).isdisjoint(_names(outer.node, ast.Store))


def _only_repeats(timeline: Timeline, loop: Loop) -> bool:
    """Whether a loop ignores its counter and changes no weights."""
    node = loop.node
    if not isinstance(node, ast.For) or not _names(node.target, ast.Store).isdisjoint(_names(node, ast.Load)):
        return False
    return not any(loop in act.loops for act in (*timeline.of(Kind.STEP), *timeline.of(Kind.LOAD)))


def is_sampled(timeline: Timeline, run: Act) -> bool:
    if any(_only_repeats(timeline, loop) for loop in run.loops[:-1]):
        return True
    for other in timeline.of(Kind.RUN):
        if other is run or other.at != run.at or other.subject is not run.subject or other.loops != run.loops:
            continue
        first, last = sorted((run, other), key=lambda act: act.position)
        is_same_input = other.call.values() == run.call.values() and not run.call.partial
        is_repeated = is_same_input or _has_fixed_input(run.at)
        if is_repeated and not timeline.between(first, last, Kind.STEP, Kind.LOAD):
            return True
    return False
