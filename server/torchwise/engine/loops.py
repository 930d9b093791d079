"""Runs loops: short ones in full, the others twice, which exposes what one turn leaves for the next."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from torchwise.engine.assignment import assign
from torchwise.engine.conditions import condition
from torchwise.engine.heap import Mark
from torchwise.engine.iterators import as_left_by_turn
from torchwise.engine.junction import Junction
from torchwise.engine.scalars import NONE, Number, constant
from torchwise.engine.sequences import List, Tuple
from torchwise.engine.sizes import fresh
from torchwise.engine.values import ABSENT, Choice, Items, Value, holds_object
from torchwise.project.bindings import dotted_name, walk

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

MAX_UNROLLED_STEPS = 150
"""A counting loop that has cost more than this gets only one more turn."""
MAX_WHILE_TURNS = 16
RUNAWAY_STEPS = 30_000
"""A loop that has cost more than this gets no other turn, or each level of nesting would double the work."""


class Loop:
    """One run of a loop, and the turn that it is in."""

    def __init__(self, it: Interpreter, node: ast.For | ast.AsyncFor | ast.While) -> None:
        self._it = it
        self.node = node
        self.at = it.at(node)
        self.turns = 0
        self.is_long = True
        """Whether it may run many more turns than are followed."""
        self._started = it.steps
        self._breaks = Junction(it)
        self.turn_mark: Mark = it.heap.mark()
        self.mark = self.turn_mark

    @property
    def is_costly(self) -> bool:
        return self._it.steps - self._started > MAX_UNROLLED_STEPS

    @property
    def is_runaway(self) -> bool:
        return self._it.steps - self._started > RUNAWAY_STEPS

    def turn(self, body: Callable[[], bool]) -> bool:
        it, frame = self._it, self._it.frame
        self.turn_mark = it.heap.checkpoint()
        self.turns += 1
        continues = Junction(it)
        frame.loops.append((self._breaks, continues))
        frame.nesting += 1
        it.loops.append(self)
        try:
            return continues.finish(NONE if body() else None) is not None
        finally:
            it.loops.pop()
            frame.nesting -= 1
            frame.loops.pop()

    def widen(self, final: bool) -> None:
        """Blur what the last turn changed, so that it also covers the turns that are not followed."""
        it = self._it
        for (holder, key), earlier in it.heap.previous(self.turn_mark).items():
            later = holder.fields.get(key)
            if earlier is not None and later is not None and later is not earlier and not holder.is_dead:
                it.heap.write(holder, key, earlier.widen(it, later, final))

    def finish(self, alive: bool) -> bool:
        alive = alive and self._it.execute(self.node.orelse)
        return self._breaks.finish(NONE if alive else None) is not None


def for_loop(it: Interpreter, node: ast.For | ast.AsyncFor) -> bool:
    source = it.evaluate(node.iter)
    items = source.iterate(it, it.at(node.iter))
    with it.frame.counting(node, items) as begin:
        return _run_turns(it, node, source, items, begin)


def _run_turns(
    it: Interpreter, node: ast.For | ast.AsyncFor, source: Value, items: Items, begin: Callable[[bool, bool], None]
) -> bool:
    loop = Loop(it, node)
    loop.is_long = items.uniform or not items.exact

    def body(item: Value) -> bool:
        item = item.current(it)
        if item is ABSENT:
            return True
        if isinstance(item, Choice) and ABSENT in item.options():
            return it.branch(item.guard, lambda: body(item.then), lambda: body(item.otherwise))
        assign(it, node.target, item)
        return it.execute(node.body)

    while loop.turns < len(items.values):
        item, is_last = items.values[loop.turns], loop.turns + 1 == len(items.values)
        gives_up = not is_last and loop.turns > 0 and (it.is_exhausted or (items.uniform and loop.is_costly))
        if gives_up:
            loop.widen(final=False)
        if gives_up or (is_last and loop.turns and not items.exact and _tests_counter(node)):
            _blur_carried(it, node)
        begin(is_last or gives_up, type(item) is Choice and ABSENT in item.options())
        if not loop.turn(partial(body, or_later(item) if gives_up and items.uniform else item)):
            return loop.finish(alive=False)
        items, gives_up = as_left_by_turn(it, source, items), gives_up or loop.is_runaway
        if gives_up or not items.exact:
            loop.widen(final=gives_up or is_last or not items.uniform)
        if gives_up:
            if it.is_exhausted:  # the turns that are left out may change their items
                it.forget(*(left for left in items.values[loop.turns :] if holds_object(left)))
            break
    if not items.exact and not items.uniform:
        _blur_counters(it, node)
    return loop.finish(alive=True)


def _blur_carried(it: Interpreter, node: ast.For | ast.AsyncFor) -> None:
    """Turns that each pick a layer or a width of their own are not alike, so those left out may resize anything."""
    scope = it.frame.scope
    for name in _carried_by_indexing(node):
        if (value := scope.fields.get(name)) is not None:
            scope.assign(it, name, value.resized(it))


@lru_cache(maxsize=256)
def _tests_counter(node: ast.For | ast.AsyncFor) -> bool:
    tests = (inner for line in node.body for inner in walk(line) if isinstance(inner, ast.Compare))
    return isinstance(node.target, ast.Name) and any(dotted_name(test.left) == node.target.id for test in tests)


@lru_cache(maxsize=256)
def _carried_by_indexing(node: ast.For | ast.AsyncFor) -> tuple[str, ...]:
    """The variables that the body assigns, if it reads an item by the counter."""
    counter, nodes = getattr(node.target, "id", None), [inner for line in node.body for inner in walk(line)]
    indices = (each.slice for each in nodes if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Load))
    if not any(isinstance(part, ast.Name) and part.id == counter for index in indices for part in ast.walk(index)):
        return ()
    return tuple({each.id: None for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)})


def _blur_counters(it: Interpreter, node: ast.For | ast.AsyncFor) -> None:
    """The items that are followed are only samples, so the others may pass a test that none of those did."""
    scope = it.frame.scope
    for name in _counted_under_tests(node):
        if type(count := constant(scope.fields.get(name))) is int:
            scope.assign(it, name, Number(fresh(least=0 if count >= 0 else None)))


@lru_cache(maxsize=256)
def _counted_under_tests(node: ast.For | ast.AsyncFor) -> frozenset[str]:
    tested = (inner for outer in node.body if isinstance(outer, ast.If) for inner in walk(outer))
    targets = (inner.target for inner in tested if isinstance(inner, ast.AugAssign) and isinstance(inner.op, ast.Add))
    return frozenset(target.id for target in targets if isinstance(target, ast.Name))


def or_later(item: Value) -> Value:
    """The last turn that is followed stands for all the rest, so its counter is no longer known."""
    if isinstance(item, Tuple) and item.items.exact:
        return Tuple(map(or_later, item.items.values), item.names)
    count = constant(item)
    return Number(fresh(least=1 if count > 0 else None)) if type(count) is int else item


def while_loop(it: Interpreter, node: ast.While) -> bool:
    loop, is_counted = Loop(it, node), not isinstance(node.test, ast.Constant)
    while (truth := condition(it, node.test).truth) is not False:
        if not loop.turn(lambda: it.execute(node.body)):
            return loop.finish(alive=False)
        is_counted = is_counted and truth is True and loop.turns < MAX_WHILE_TURNS and not loop.is_costly
        if not is_counted:
            loop.widen(final=True)
            if loop.turns >= 2 or it.is_exhausted or loop.is_runaway:
                _forget_pending(it, node.test)
                break
    return loop.finish(alive=True)


def _forget_pending(it: Interpreter, test: ast.expr) -> None:
    """The turns of `while pending:` that are left out may change the objects that still wait in that list."""
    for node in ast.walk(test):
        if isinstance(node, ast.Name) and isinstance(pending := it.evaluate(node), List):
            it.forget(*filter(holds_object, pending.items.values))
