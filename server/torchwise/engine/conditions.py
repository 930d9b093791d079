"""What a test says: its outcome if that is known, else what each outcome would establish."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, NamedTuple

from torchwise.engine.heap import Guard, Path, flipped, outcome_on
from torchwise.engine.scalars import Number, Plain, boolean, identity
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


class Condition(NamedTuple):
    truth: bool | None
    guard: Guard = (None, True)
    if_true: Path = {}
    if_false: Path = {}

    @staticmethod
    def on(guard: Guard) -> Condition:
        return Condition(None, guard, {guard[0]: guard[1]}, {guard[0]: not guard[1]})

    def negated(self) -> Condition:
        if self.truth is not None:
            return _DECIDED[not self.truth]
        return Condition(None, flipped(self.guard), self.if_false, self.if_true)

    def as_value(self) -> Value:
        return boolean(self.truth) if self.truth is not None else outcome_of(self.guard)


_DECIDED = {True: Condition(True), False: Condition(False)}


def outcome_of(guard: Guard) -> Plain:
    value = Plain("bool")
    value.test = guard
    return value


def condition(it: Interpreter, node: ast.expr) -> Condition:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return condition(it, node.operand).negated()
    if isinstance(node, ast.BoolOp):
        either = isinstance(node.op, ast.Or)
        result = _all_of(it, node.values, negate=either)
        result = result.negated() if either else result
    else:
        value = it.evaluate(node)
        value.tested(it, it.at(node))
        result = condition_of(it, value)
    for sieve in it.frame.sieves if result.truth is None else ():
        sieve.note(node, result.guard[0])
    return result


def _all_of(it: Interpreter, nodes: list[ast.expr], negate: bool) -> Condition:
    before, undecided = it.path, []
    try:
        for node in nodes:
            part = condition(it, node).negated() if negate else condition(it, node)
            if part.truth is False:
                return part
            if part.truth is None:
                undecided.append(part)
                it.path = {**it.path, **part.if_true}
    finally:
        it.path = before
    if len(undecided) < 2:
        return undecided[0] if undecided else Condition(True)
    whole = _assumed(it, (frozenset(part.guard for part in undecided), True))
    implied = {key: outcome for part in undecided for key, outcome in part.if_true.items()}
    return whole if whole.truth is not None else whole._replace(if_true={**implied, **whole.if_true})


def condition_of(it: Interpreter, value: Value) -> Condition:
    value = value.current(it)
    if isinstance(value, Choice):
        return _of_choice(it, value)
    truth = value.truth(it)
    if truth is not None:
        return _DECIDED[truth]
    if isinstance(value, Number):
        return _assumed(it, (("eq", value.size, ("const", 0)), False))
    result = _assumed(it, value.test or (identity(value), True))
    key, holds = result.guard
    if isinstance(key, frozenset):  # a conjunction that was kept in a variable
        (result.if_true if holds else result.if_false).update(key)
    return result


def combined(first: Value, second: Value, is_either: bool) -> Guard | None:
    """The condition that `first and second`, or the same with `or`, stands for, if both are outcomes of tests."""
    tests = [test for test in map(_test_behind, (first, second)) if test]
    if len(tests) < 2:
        return None
    guards = [flipped(test) if is_either else test for test in tests]
    parts = (key if isinstance(key, frozenset) and holds else [(key, holds)] for key, holds in guards)
    return frozenset().union(*parts), not is_either


def _test_behind(value: Value) -> Guard | None:
    return value.test or ((identity(value), True) if isinstance(value, Symbolic) else None)


def _of_choice(it: Interpreter, choice: Choice) -> Condition:
    then, otherwise = (condition_of(it, side).truth for side in (choice.then, choice.otherwise))
    if then is not None and otherwise is not None:
        return Condition(then) if then == otherwise else Condition.on(choice.guard if then else flipped(choice.guard))
    result = _assumed(it, (choice, True))
    for truth, excluded in ((then, choice.guard), (otherwise, flipped(choice.guard))):
        if truth is not None and result.truth is None:  # the opposite outcome rules this side out
            (result.if_false if truth else result.if_true).update([flipped(excluded)])
    return result


def _assumed(it: Interpreter, guard: Guard) -> Condition:
    outcome = outcome_on(it.path, guard[0])
    return Condition.on(guard) if outcome is None else _DECIDED[outcome == guard[1]]
