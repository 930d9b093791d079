"""How a shape rule is registered, and what most rules share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import NamedTuple, NoReturn

from torchwise.engine.sizes import Size, differ, fresh
from torchwise.engine.values import Plain
from torchwise.library.events import Broadcast, SizeMismatch
from torchwise.library.facts.layout import Layout
from torchwise.library.facts.shape import Rest, Shape
from torchwise.library.ops.op import Op, Operand, Undecided
from torchwise.library.tensor import Tensor


class View(NamedTuple):
    shape: Shape
    layout: Layout
    step: Hashable = None
    """How it narrows or reorders its source; `None` if it covers the same elements in the same order."""
    alias: str | None = None
    """Settles the table's `maybe`."""


class Parts(NamedTuple):
    shapes: Sequence[Shape | View | None]
    exact: bool = True


Result = Shape | View | Parts | None
Rule = Callable[[Op], Result]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def fail(op: Op, problem: str, option: str | None = None, wanted: Size | None = None) -> NoReturn:
    op.has_failed = True
    op.it.emit(SizeMismatch(op, problem, option, wanted))
    raise Undecided


def tensor(op: Op, *names: str) -> Tensor:
    found = op.tensor(*names) if names else op.input
    if found is None:
        raise Undecided
    return found


def ranked(op: Op, *names: str) -> tuple[Size, ...]:
    shape = tensor(op, *names).shape
    if shape.rest:
        raise Undecided
    return shape.dims


def axis_of(op: Op, shape: Shape, axis: int, extra: int = 0) -> tuple[Shape, int]:
    """The shape with that dimension spelled out, and its position in `dims`."""
    if shape.rest:
        if axis >= 0:
            raise Undecided
        shape = shape.with_last(-axis - extra)
    count = len(shape.dims) + extra
    if not count:
        raise Undecided
    if not -count <= axis < count:
        fail(op, f"{{input}} has shape {shape}, so it has no dimension {axis}")
    return shape, axis % count


def clash(a: Size, b: Size) -> bool:
    """Whether two sizes cannot broadcast. A symbolic size is taken to be above 1."""
    return a != 1 and b != 1 and differ(a, b)


def broadcast(a: Shape, b: Shape) -> Shape | None:
    if a == b:
        return a
    count = max(len(a.dims), len(b.dims))
    a, b = a.with_last(count), b.with_last(count)
    dims = []
    for left, right in zip_longest(reversed(a.dims), reversed(b.dims), fillvalue=1):
        if clash(left, right):
            return None
        if left == right or 1 in (left, right):
            dims.append(right if left == 1 else left)
        else:
            dims.append(next((size for size in (left, right) if isinstance(size, int)), None) or fresh(least=1))
    rest = a.rest or b.rest
    if a.rest and b.rest and a.rest is not b.rest:
        rest = Rest(a.has_dimensions or b.has_dimensions)
    return Shape(tuple(reversed(dims)), rest)


def broadcast_all(op: Op) -> Shape:
    if not op.operands:
        raise Undecided
    first, shape = op.operands[0], op.operands[0].tensor.shape
    for operand in op.operands[1:]:
        other = operand.tensor.shape
        if op.is_in_place and first.tensor is op.input:
            check_fits(op, operand, shape, drops_ones=False)
        merged = broadcast(shape, other)
        if op.has_failed:
            raise Undecided
        if merged is None:
            fail(
                op,
                f"{{{first.name}}} has shape {shape} and {{{operand.name}}} has shape {other}, which do not broadcast",
            )
        for column, row in ((first, operand), (operand, first)):
            if _makes_square(column.tensor.shape, row.tensor.shape):
                op.it.emit(Broadcast(op, column, row))
        shape = merged
    if op.is_in_place and first.tensor is op.input:
        return first.tensor.shape
    if any(not isinstance(value, Plain) for _, value in op.others):  # it may be a tensor of any shape
        return Shape(tuple(fresh() if size == 1 else size for size in shape.dims), Rest(shape.has_dimensions))
    return shape


def _makes_square(column: Shape, row: Shape) -> bool:
    return column.rank == 2 and row.rank == 1 and column.dims == (row.dims[0], 1) and row.dims[0] != 1


def check_fits(op: Op, operand: Operand, target: Shape, drops_ones: bool = True) -> None:
    """What is written in place must broadcast to the target's own shape."""
    given = operand.tensor.shape
    if given.rest or target.rest:
        return
    extra = given.dims[: max(0, len(given.dims) - len(target.dims))]
    too_many = any(isinstance(size, int) and size != 1 for size in extra) or (bool(extra) and not drops_ones)
    pairs = zip(reversed(given.dims), reversed(target.dims), strict=False)
    if too_many or any(size != 1 and differ(size, room) for size, room in pairs):
        op.has_failed = True
        op.it.emit(
            SizeMismatch(
                op, f"{{{operand.name}}} has shape {given}, which does not fit into a target of shape {target}"
            )
        )
