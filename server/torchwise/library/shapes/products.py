"""Matrix products, einsum and distances."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.sizes import Size, differ, may_be_one
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op, Operand, Undecided
from torchwise.library.shapes.base import (
    View,
    broadcast,
    check_fits,
    clash,
    described,
    fail,
    ranked,
    rule,
    tensor,
    trailing,
)
from torchwise.library.shapes.views import permuted

_RANKS = {"mm": (2, 2), "bmm": (3, 3), "dot": (1, 1), "vdot": (1, 1), "mv": (2, 1)}
_ADDED_TO = {"addmm": "mm", "baddbmm": "bmm", "addbmm": "bmm", "addmv": "mv"}


def _product(op: Op, kind: str, left: Operand, right: Operand) -> Shape:
    both = described(op, left.name, right.name)
    if kind in _RANKS:
        first, second = _RANKS[kind]
        if not left.tensor.assume_rank(op.it, first) or not right.tensor.assume_rank(op.it, second):
            needs = f"two {first}-dim tensors" if first == second else "a matrix and a vector"
            fail(op, f"`{op.name}` needs {needs}, but {both}")
    a, b = left.tensor.shape, right.tensor.shape
    if 0 in (a.rank, b.rank):
        fail(op, f"{both}, but a matrix product needs at least 1 dimension in each")
    if any(shape.rest and len(shape.dims) < 2 for shape in (a, b)):
        return Shape.unknown(has_dimensions=len(a.dims) > 1 or len(b.dims) > 1)
    inner = b.dims[0] if b.rank == 1 else b.dims[-2]
    if differ(a.dims[-1], inner):
        fail(op, f"{both}: a matrix product needs {a.dims[-1]} to equal {inner}")
    batch = broadcast(a.replacing(a.dims[:-2]), b.replacing(b.dims[:-2]))
    if batch is None or (kind == "bmm" and differ(a.dims[0], b.dims[0])):
        fail(op, f"{both}, whose batch sizes differ")
    rows, columns = a.dims[-2:-1], () if b.rank == 1 else b.dims[-1:]
    return batch.replacing([*batch.dims, *rows, *columns])


@rule("matmul", *_RANKS)
def _matmul(op: Op) -> Shape:
    if len(op.operands) != 2:
        raise Undecided
    return _product(op, op.name, *op.operands)


@rule(*_ADDED_TO)
def _added_product(op: Op) -> Shape:
    if len(op.operands) != 3:
        raise Undecided
    added, left, right = op.operands
    shape = _product(op, _ADDED_TO[op.name], left, right)
    if op.name == "addbmm":
        shape = Shape(shape.dims[1:])
    if op.constant_or_none("beta") != 0:
        check_fits(op, added, shape, drops_ones=False)
    return shape


@rule("outer", "ger")
def _outer(op: Op) -> Shape:
    if any(operand.tensor.shape.rank not in (1, None) for operand in op.operands):
        fail(op, f"`{op.name}` needs two vectors, but {described(op, 'input', 'vec2')}")
    return Shape((*ranked(op), *ranked(op, "vec2")))


@rule("cdist")
def _cdist(op: Op) -> Shape:
    a, b = trailing(op, 2, "x1"), trailing(op, 2, "x2")
    batch = broadcast(a.replacing(a.dims[:-2]), b.replacing(b.dims[:-2]))
    if differ(a.dims[-1], b.dims[-1]):
        fail(op, f"{described(op, 'x1', 'x2')}, but `cdist` needs points with equally many coordinates")
    if batch is None:
        fail(op, f"{described(op, 'x1', 'x2')}, whose batch sizes differ")
    return batch.replacing([*batch.dims, a.dims[-2], b.dims[-2]])


@rule("bilinear")
def _bilinear(op: Op) -> Shape:
    weight = ranked(op, "weight")
    if len(weight) != 3:
        raise Undecided
    for name, option, width in (("input1", "in1_features", weight[1]), ("input2", "in2_features", weight[2])):
        last = trailing(op, 1, name).dims[-1]
        if differ(last, width):
            fail(op, f"{described(op, name)}, but {{layer}} expects {width} features", option, last)
    shape = tensor(op, "input1").shape.with_last(1)
    return shape.replacing([*shape.dims[:-1], weight[0]])


@rule("einsum")
def _einsum(op: Op) -> Shape | View:
    equation = op.constant("equation")
    if not isinstance(equation, str) or "." in equation or op.others:
        raise Undecided
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(op.operands):
        raise Undecided
    sizes: dict[str, Size] = {}
    for term, operand in zip(terms, op.operands, strict=True):
        shape = operand.tensor.assume_rank(op.it, len(term))
        if shape is None:
            fail(op, f"the term `{term}` names {len(term)} dimensions, but its tensor has shape {operand.tensor.shape}")
        for letter, size in zip(term, shape.dims, strict=True):
            if clash(sizes.setdefault(letter, size), size):
                fail(op, f"`{letter}` has size {sizes[letter]} in one operand of `einsum` and {size} in another")
            if sizes[letter] == 1:
                sizes[letter] = size
    letters = output if arrow else sorted(letter for letter in sizes if inputs.count(letter) == 1)
    if any(letter not in sizes for letter in letters):
        raise Undecided
    if len(terms) == 1 and sorted(letters) == sorted(inputs) == sorted(sizes) and not op.call.partial:
        return permuted(op, op.operands[0].tensor, [inputs.index(letter) for letter in letters])._replace(alias="view")
    shape = Shape.of(sizes[letter] for letter in letters)
    order, samples = _product_order(terms, letters), layouts.sampled(shape)
    has_ones = any(may_be_one(size) for operand in op.operands for size in operand.tensor.shape.dims)
    if order is None or samples is None or has_ones:
        return shape
    return View(shape, layouts.strided(shape, layouts.dense(samples, order), op.at), object())


def _product_order(terms: Sequence[str], letters: Sequence[str]) -> list[int] | None:
    """The result's dimensions as they lie in memory. A contraction of two tensors is one `bmm`, then permuted."""
    if len(terms) != 2 or any(len(set(term)) < len(term) for term in (*terms, letters)):
        return None
    left, right = map(set, terms)
    batch, rows, columns = (
        [axis for axis, letter in enumerate(letters) if letter in group]
        for group in (left & right, left - right, right - left)
    )
    may_be_swapped = bool(rows and columns) and columns[-1] < rows[0]  # torch may then multiply the other way round
    return None if may_be_swapped or (left & right).issubset(letters) else [*batch, *rows, *columns]
