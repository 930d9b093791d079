"""Settles a test of whether a loop is in its last turn, such as `i < len(layers) - 1`, where the count is unknown.

Left open, such a test would let the last layer of a stack have the activation that only the others get.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from torchwise.project.assignments import assignments_in
from torchwise.project.bindings import dotted_name

_OPERATORS: dict[type, Callable[[int, int], bool]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.eq, ast.IsNot: operator.ne,
}  # fmt: skip
_STORED_LENGTH = re.compile(r"self\._?(?:(?:num|n)_\w+|depth)")


class _Sum(NamedTuple):
    term: str
    """The text of the part that is no literal, if there is one."""
    offset: int


class Turns:
    """The turns that are followed of one loop or comprehension."""

    def __init__(self, loop: ast.For | ast.AsyncFor | ast.comprehension, function: ast.AST | None) -> None:
        self._loop, self._source, self._function = loop, loop.iter, function
        self._number, self._is_last = 0, False
        self._first_met: dict[ast.Compare, int] = {}

    def begin(self, is_last: bool) -> None:
        self._number, self._is_last = self._number + 1, is_last

    def decide(self, test: ast.Compare, is_open: bool) -> bool | None:
        """A test stays open in the last turn unless an earlier one met it, or its other branch would never run."""
        was_met = self._first_met.setdefault(test, self._number) < self._number
        if not is_open or (self._is_last and not was_met):
            return None
        holds, left, right = _OPERATORS.get(type(test.ops[0])), test.left, test.comparators[0]
        if holds in (operator.eq, operator.ne) and self._compares_with_last_item(test):
            return (holds is operator.eq) == self._is_last
        for sign, mine, theirs in ((1, left, right), (-1, right, left)):
            if holds and (gap := self._last_gap(mine, theirs)) is not None:
                final, *earlier = (holds(sign * (gap - back), 0) for back in range(3))
                return None if final in earlier else final == self._is_last
        return None

    def _compares_with_last_item(self, test: ast.Compare) -> bool:
        """`if layer != layers[-1]`. Outside an `if`, that may be a mask."""
        last = test.comparators[0]
        if not isinstance(last, ast.Subscript) or _split(last.slice) != (None, -1):
            return False
        names = dotted_name(test.left), dotted_name(last.value)
        is_match = None not in names and names == (dotted_name(self._loop.target), dotted_name(self._source))
        if not is_match:
            return False
        holders = {dotted_name(store.target) for store in assignments_in(self._loop) if store.value is test} - {None}
        tests = (node.test for node in ast.walk(self._loop) if isinstance(node, ast.If | ast.IfExp))
        return any(other is test or dotted_name(other) in holders for other in tests)

    def _last_gap(self, mine: ast.expr, theirs: ast.expr) -> int | None:
        """By how much one side exceeds the other in the last turn, if it grows by one in each."""
        source, target = self._source, self._loop.target
        if _arguments(source, "enumerate") and isinstance(target, ast.Tuple) and target.elts:
            target = target.elts[0]
        elif not _arguments(source, "range"):
            return None
        variable, added = _split(mine)
        if not isinstance(variable, ast.Name) or variable.id != dotted_name(target):
            return None
        bound = self._sum(theirs)
        stop = self._stop(bound.term)
        return None if stop is None else stop - 1 + added - bound.offset

    def _stop(self, term: str) -> int | None:
        """The first count that the loop does not reach, as its distance from `term`."""
        if bounds := _arguments(self._source, "range"):
            stop = self._sum(bounds[-1])
            return stop.offset if len(bounds) < 3 and stop.term == term else None
        items, *options = _arguments(self._source, "enumerate")
        start = self._sum(options[0]) if options else _Sum("", 0)
        lengths = [_length(column) for column in _arguments(items, "zip") or [items]]
        is_stored = _STORED_LENGTH.fullmatch(term) is not None
        offsets = [offset for of, offset in lengths if of == term or (is_stored and of.startswith("len(self."))]
        return min(offsets) + start.offset if offsets and not start.term else None

    def _sum(self, node: ast.expr, through_variable: bool = True) -> _Sum:
        rest, offset = _split(node)
        if rest is None:
            return _Sum("", offset)
        stores = assignments_in(self._function) if self._function and isinstance(rest, ast.Name) else ()
        values = [store.value for store in stores if dotted_name(store.target) == dotted_name(rest)]
        if through_variable and len(values) == 1:
            inner = self._sum(values[0], through_variable=False)
        else:
            inner = _length(items[0]) if (items := _arguments(rest, "len")) else _Sum(ast.unparse(rest), 0)
        return _Sum(inner.term, inner.offset + offset)


def _split(node: ast.expr) -> tuple[ast.expr | None, int]:
    """An expression without the literals that are added to it, and their sum."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return None, node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and (inner := _split(node.operand))[0] is None:
        return None, -inner[1]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        (rest, offset), (other, amount) = _split(node.left), _split(node.right)
        if other is None:
            return rest, offset + (amount if isinstance(node.op, ast.Add) else -amount)
    return node, 0


def _length(items: ast.expr) -> _Sum:
    """`sizes[1:]` and `sizes[:-1]` are one shorter than `sizes`."""
    if isinstance(items, ast.Subscript) and isinstance(cut := items.slice, ast.Slice) and cut.step is None:
        (start, skipped), (stop, dropped) = (_split(end) if end else (None, 0) for end in (cut.lower, cut.upper))
        if start is None and stop is None and dropped <= 0 <= skipped:
            return _Sum(f"len({ast.unparse(items.value)})", dropped - skipped)
    return _Sum(f"len({ast.unparse(items)})", 0)


def _arguments(node: ast.expr, function: str) -> list[ast.expr]:
    if isinstance(node, ast.Call) and dotted_name(node.func) == function and node.args:
        return [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "start")]
    return []
