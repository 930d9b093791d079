"""Runs `with` and `try`, and what they do when a jump leaves them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from torchwise.engine.assignment import assign
from torchwise.engine.catching import how_caught, recovering
from torchwise.engine.functions import Cleanup
from torchwise.engine.heap import now
from torchwise.engine.junction import Junction
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE
from torchwise.engine.values import Unknown, Value
from torchwise.project.assignments import assignments_in
from torchwise.project.bindings import dotted_name

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


def clean_up(it: Interpreter, loops: int) -> bool:
    """Run the cleanups that lie inside that many loops, and say whether the jump still happens."""
    frame = it.frame
    pending, contexts = frame.cleanups, it.contexts
    try:
        for done, cleanup in enumerate(pending, 1):
            if cleanup.loops < loops:
                break
            frame.cleanups, it.contexts = pending[done:], cleanup.contexts
            if not cleanup.run():
                return False
        return True
    finally:
        frame.cleanups, it.contexts = pending, contexts


def _followed_by(it: Interpreter, body: Callable[[], bool], ending: Callable[[], bool]) -> bool:
    frame, outer, contexts = it.frame, it.frame.cleanups, it.contexts
    frame.cleanups = (Cleanup(len(frame.loops), contexts, ending), *outer)
    try:
        alive = body()
    finally:
        frame.cleanups, it.contexts = outer, contexts
    return alive and ending()


def with_block(it: Interpreter, node: ast.With | ast.AsyncWith) -> bool:
    managers: list[tuple[Value, Place]] = []

    def body() -> bool:
        it.contexts, may_be_cut_short = dict(it.contexts), False
        for item in node.items:
            manager, at = it.evaluate(item.context_expr), it.at(item.context_expr)
            managers.append((manager, at))
            value = manager.enter(it, at)
            called = item.context_expr.func if isinstance(item.context_expr, ast.Call) else item.context_expr
            if any(word in (dotted_name(called) or "").lower() for word in ("raises", "suppress")):
                it.contexts["caught"], may_be_cut_short = "expected", True
            if item.optional_vars:
                assign(it, item.optional_vars, value)
        if may_be_cut_short:
            return it.branch((object(), True), lambda: it.execute(node.body), lambda: True)
        return it.execute(node.body)

    def leave() -> bool:
        for manager, at in reversed(managers):
            manager.leave(it, at)
        return True

    return _followed_by(it, body, leave)


def try_block(it: Interpreter, node: ast.Try) -> bool:
    if not node.finalbody:
        return _attempt(it, node)
    return _followed_by(it, lambda: _attempt(it, node), lambda: it.execute(node.finalbody))


def raise_error(it: Interpreter, node: ast.Raise) -> bool:
    if it.frame.raises:
        it.frame.raises.arrive(NONE)
    return False


def _attempt(it: Interpreter, node: ast.Try) -> bool:
    handlers, caught = recovering(node), how_caught(node)
    is_recovered = handlers and not any(isinstance(statement, ast.Import | ast.ImportFrom) for statement in node.body)
    raises = Junction(it)

    def body() -> bool:
        frame = it.frame
        outer = it.contexts, frame.raises
        if caught:
            it.contexts = (
                {**it.contexts, "caught": caught} if caught == "expected" else {"caught": caught, **it.contexts}
            )
        if is_recovered:
            frame.raises = raises
        try:
            alive = it.execute(node.body)
        finally:
            it.contexts, frame.raises = outer
        return alive and it.execute(node.orelse)

    def recover() -> bool:
        """Which statement raised is unknown, so what they assign is too."""
        path = it.path
        raises.finish(NONE, now())
        it.path = path
        for store in (store for statement in _may_have_run(node.body) for store in assignments_in(statement)):
            for target in store.targets:
                if isinstance(target, ast.Name) and target.id in it.frame.scope.fields:
                    it.quietly(partial(assign, it, target, Unknown()))
        return it.recovering(lambda: _handle(it, handlers))

    return it.branch((object(), True), body, recover) if is_recovered else body()


def _handle(it: Interpreter, handlers: Sequence[ast.ExceptHandler]) -> bool:
    first, *others = handlers
    if first.name:
        it.frame.scope.assign(it, first.name, Unknown())
    if not others:
        return it.execute(first.body)
    return it.branch((object(), True), lambda: it.execute(first.body), lambda: _handle(it, others))


def _may_have_run(body: list[ast.stmt]) -> list[ast.stmt]:
    """Before one of them raised."""
    return body if hasattr(body[-1], "body") else body[:-1]
