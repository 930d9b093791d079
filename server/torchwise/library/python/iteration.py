"""The built-in functions that go through an iterable, such as `zip`, `next` and `sum`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from torchwise.engine.calls import Call, Model
from torchwise.engine.conditions import condition_of
from torchwise.engine.functions import Function
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.iterators import Cursor, OnePass
from torchwise.engine.laziness import run_lazily, runs_at_once
from torchwise.engine.operators import operate
from torchwise.engine.scalars import Const, Number, Plain, constant, integer
from torchwise.engine.sequences import List, Ordered, Set, Tuple
from torchwise.engine.sieves import are_mixed, without_end
from torchwise.engine.sizes import fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import (
    ABSENT,
    Choice,
    Filtered,
    Items,
    Unknown,
    Value,
    holds_object,
    is_none,
    leaves,
    optional,
)
from torchwise.library.ops.scalars import check_single
from torchwise.library.python.builtins import whole_number
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor


def _items(it: Interpreter, call: Call, position: int = 0) -> Items:
    return call.arg(position, "iterable", default=Tuple(())).iterate(it, call.at)


function("builtins.list")(lambda it, call: List(_items(it, call), call.at))
function("builtins.tuple")(lambda it, call: Tuple(_items(it, call)))


@function("builtins.set")
def _set(it: Interpreter, call: Call) -> Value:
    made = Set.of(source.items) if isinstance(source := call.get(0), Ordered) else Unknown()
    return made if isinstance(made, Set) else it.registry.assumptions.foreign_call(it, call)


@function("builtins.iter")
def _iter(it: Interpreter, call: Call) -> Value:
    source = call.get(0)
    return source if isinstance(source, Cursor) else Cursor.over(call.args[:1], call.at, lambda: _items(it, call))


@function("builtins.next")
def _next(it: Interpreter, call: Call) -> Value:
    source = call.arg(0)
    items = source.items if isinstance(source, List) else source.iterate(it, call.at)
    items = without_end(it, items)
    if not items.values:
        return call.arg(1)
    if isinstance(source, List):  # an iterator moves on; the samples of a long one stay
        source.replace(
            it,
            Items(items.values[1:]) if items.exact else Items(items.values[1:] or (Unknown(),), False, items.uniform),
        )
    return _first(it, items)


def _first(it: Interpreter, items: Items) -> Value:
    """Where the items come from one of two sequences, each has a first."""
    head, present = items.values[0], items.present()
    if isinstance(head, Choice) and isinstance(head.guard[0], Filtered):
        return items.any(it)
    if isinstance(head, Choice) and head.otherwise is ABSENT:
        for other in items.values:
            if isinstance(other, Choice) and other.guard == head.guard and other.then is ABSENT:
                return present[0].join(it, other.otherwise, head.guard)
    return present[0]


@function("builtins.reversed")
def _reversed(it: Interpreter, call: Call) -> Value:
    items = _items(it, call)
    values = (
        items.values[::-1] if items.exact or not items.uniform else tuple(value.vague(it) for value in items.values)
    )
    return List(Items(values, items.exact, items.uniform, items.count), call.at)


@function("builtins.sorted")
def _sorted(it: Interpreter, call: Call) -> Value:
    items = _items(it, call)
    return List(Items((items.any(it).vague(it),), exact=False, uniform=True, count=items.size), call.at)


@function("builtins.enumerate")
def _enumerate(it: Interpreter, call: Call) -> Value:
    return OnePass.over(call.args[:1], call.at, lambda: _numbered(it, call))


def _numbered(it: Interpreter, call: Call) -> Items:
    items, start = _items(it, call), whole_number(call.arg(1, "start", default=Const(0)))
    later = start + 1 if isinstance(start, int) else None
    numbers = [
        integer(start + turn)
        if items.exact or (turn == 0 and not isinstance(item, Choice))
        else Number(fresh(least=later))
        for turn, item in enumerate(items.values)
    ]
    pairs = tuple(Tuple(pair) for pair in zip(numbers, items.present(), strict=True))
    return replace(items, values=pairs)


def zipped(it: Interpreter, call: Call, sources: list[Value]) -> Items:
    columns = [source.iterate(it, call.at) for source in sources]
    columns = columns if len(columns) < 2 else [without_end(it, column) for column in columns]
    if all(column.exact for column in columns):
        rows = zip(*(column.values for column in columns), strict=False)
        return Items(tuple(map(Tuple, rows)), uniform=all(column.uniform for column in columns))
    # Samples line up only at the start, so later rows get vague members from the columns of other lengths.
    count = min(max(len(column.values) for column in columns), 8)
    rows = zip(*([_sample(it, column, turn, count) for turn in range(count)] for column in columns), strict=True)
    return Items(tuple(map(Tuple, rows)), exact=False, uniform=all(column.uniform for column in columns))


def _sample(it: Interpreter, column: Items, turn: int, count: int) -> Value:
    values = column.present()
    if turn < len(values) and (turn == 0 or (len(values) == count and column.uniform)):
        return values[turn]
    if not values or (turn >= len(values) and isinstance(column.any(it), Instance | Choice)):
        return Unknown()
    if turn >= len(values) and any(isinstance(leaf, Symbolic) for leaf in leaves(values[-1])):
        return Unknown()  # it has no vague form, so a later row would get the very same object
    return values[min(turn, len(values) - 1)].vague(it)


@function("builtins.zip")
def _zip(it: Interpreter, call: Call) -> Value:
    if call.spread is None:
        return OnePass.over(call.args, call.at, lambda: zipped(it, call, call.args))
    rows = [row.iterate(it, call.at) for row in call.spread.present()]
    rows = [row for row in rows if row.exact]
    if len({len(row.values) for row in rows}) != 1:
        unknown = (Tuple(Items((Unknown(), Unknown()), exact=False, uniform=True)) for _ in range(2))
        return List(Items(tuple(unknown), exact=False, uniform=True), call.at)
    columns = zip(*(row.values for row in rows), strict=True)
    return List(Items(tuple(Tuple(Items(column, exact=False)) for column in columns)), call.at)


@function("builtins.map")
def _map(it: Interpreter, call: Call) -> Value:
    mapper = call.arg(0)
    rows = zipped(it, call, call.args[1:]) if len(call.args) > 1 else Items((Tuple((Unknown(),)),), exact=False)

    def run() -> Value:
        return List(
            rows.map(lambda row: mapper.call(it, Call(call.at, list(row.iterate(it, call.at).values)))), call.at
        )

    if runs_at_once(call.at):
        return run()
    code, scope = (mapper.node, mapper.scope) if isinstance(mapper, Function) else (ast.Pass(), it.frame.scope)
    return run_lazily(it, call.at, code, scope, run)


@function("builtins.filter")
def _filter(it: Interpreter, call: Call) -> Value:
    test, items, kept = call.arg(0), _items(it, call, 1), list[Value]()
    for item in items.present():
        truth = condition_of(it, item if is_none(test) else test.call(it, Call(call.at, [item]))).truth
        if truth is not False:
            kept.append(optional(item) if truth is None and are_mixed(items) else item)
    return List(Items(tuple(kept) or (Unknown(),), exact=False), call.at)


@function("builtins.sum")
def _sum(it: Interpreter, call: Call) -> Value:
    total, items = call.arg(1, "start", default=Const(0)), _items(it, call)
    for item in items.present():
        total = operate(it, "add", total, item, call.at)
    if items.exact or isinstance(total, Tensor):
        return total
    return total.vague(it) if isinstance(total, Plain) and items.values else Unknown()


def _extreme(choose: Callable[[list[float]], float]) -> Model:
    def pick(it: Interpreter, call: Call) -> Value:
        items = Items(tuple(call.args), not call.partial) if len(call.args) > 1 else _items(it, call)
        for value in call.args if len(call.args) > 1 and not call.kwargs else ():
            if isinstance(value, Tensor):
                check_single(it, call, value, f"Python's `{choose.__name__}`")
        numbers = [constant(value) for value in items.values]
        if items.exact and numbers and not call.kwargs and all(isinstance(number, int | float) for number in numbers):
            return Const(choose(numbers))
        if items.values and all(isinstance(value, Plain) for value in items.values):
            return items.any(it).vague(it)
        it.forget(*filter(holds_object, items.values))  # what is done to the result is done to one of them
        return Unknown()

    return pick


function("builtins.max")(_extreme(max))
function("builtins.min")(_extreme(min))
