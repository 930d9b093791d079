"""What a `case` pattern says of its subject."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchwise.engine.calls import Call
from torchwise.engine.conditions import Condition, condition, condition_of
from torchwise.engine.dicts import Dict
from torchwise.engine.operators import compare
from torchwise.engine.scalars import NONE, Const, boolean
from torchwise.engine.sequences import Ordered
from torchwise.engine.values import Unknown, Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


def try_case(it: Interpreter, subject: Value, case: ast.match_case) -> Condition:
    """Binds the names of the pattern. Those inside another pattern are unknown."""
    for pattern in ast.walk(case.pattern):
        if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
            is_whole = pattern is case.pattern and isinstance(pattern, ast.MatchAs) and not pattern.pattern
            it.frame.scope.assign(it, name, subject if is_whole else Unknown())
    test = _matches(it, subject, case.pattern)
    if case.guard is None or test.truth is False:
        return test
    return condition(it, case.guard) if test.truth else _undecided()


def _undecided() -> Condition:
    return Condition.on((object(), True))


def _matches(it: Interpreter, subject: Value, pattern: ast.pattern) -> Condition:
    at = it.at(pattern)
    match pattern:
        case ast.MatchValue(value):
            return condition_of(it, compare(it, ast.Eq(), subject, it.evaluate(value), at))
        case ast.MatchSingleton(value):
            return condition_of(it, compare(it, ast.Is(), subject, NONE if value is None else boolean(value), at))
        case ast.MatchAs(inner):
            return _matches(it, subject, inner) if inner else Condition(True)
        case ast.MatchOr(options):
            return _any_of([_matches(it, subject, option) for option in options])
        case ast.MatchClass(cls, parts, _, named_parts):
            is_instance = it.registry.functions["builtins.isinstance"]
            test = condition_of(it, is_instance(it, Call(at, [subject, it.evaluate(cls)])))
            return test if test.truth is False or not (parts or named_parts) else _undecided()
    other_kind = Dict if isinstance(pattern, ast.MatchSequence) else Ordered
    is_ruled_out = isinstance(subject, Const | other_kind) or it.registry.assumptions.is_array(subject)
    return Condition(False) if is_ruled_out else _undecided()


def _any_of(tests: Sequence[Condition]) -> Condition:
    possible = [test for test in tests if test.truth is not False]
    if not possible or any(test.truth for test in possible):
        return Condition(bool(possible))
    return possible[0] if len(possible) == 1 else _undecided()
