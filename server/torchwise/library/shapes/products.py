"""Matrix products, einsum and attention."""

from __future__ import annotations

from torchwise.engine.sizes import Size, differ
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import Parts, broadcast, clash, fail, ranked, rule, tensor

_RANKS = {"mm": 2, "bmm": 3, "dot": 1}


@rule("matmul", *_RANKS)
def _matmul(op: Op) -> Shape:
    if len(op.operands) != 2:
        raise Undecided
    left, right = op.operands
    both = f"{{{left.name}}} has shape {left.tensor.shape} and {{{right.name}}} has shape {right.tensor.shape}"
    rank = _RANKS.get(op.name)
    if rank and not all(side.tensor.assume_rank(op.it, rank) for side in op.operands):
        fail(op, f"`{op.name}` needs two {rank}-dim tensors, but {both}")
    a, b = left.tensor.shape, right.tensor.shape
    if any(shape.rest and len(shape.dims) < 2 for shape in (a, b)) or 0 in (a.rank, b.rank):
        return Shape.unknown(has_dimensions=len(a.dims) > 1 or len(b.dims) > 1)
    inner = b.dims[0] if b.rank == 1 else b.dims[-2]
    if differ(a.dims[-1], inner):
        fail(op, f"{both}: a matrix product needs {a.dims[-1]} to equal {inner}")
    batch = broadcast(a.replacing(a.dims[:-2]), b.replacing(b.dims[:-2]))
    if batch is None or (op.name == "bmm" and differ(a.dims[0], b.dims[0])):
        fail(op, f"{both}, whose batch sizes differ")
    return batch.replacing([*batch.dims, *a.dims[-2:-1], *(b.dims[-1:] if b.rank != 1 else ())])


rule("outer")(lambda op: Shape((*ranked(op)[:1], *ranked(op, "vec2")[:1])))


@rule("einsum")
def _einsum(op: Op) -> Shape:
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
            sizes[letter] = size if sizes[letter] == 1 else sizes[letter]
    letters = output if arrow else sorted(letter for letter in sizes if inputs.count(letter) == 1)
    if any(letter not in sizes for letter in letters):
        raise Undecided
    return Shape.of(sizes[letter] for letter in letters)


@rule("scaled_dot_product_attention")
def _attention(op: Op) -> Shape:
    query, key, value = (tensor(op, name).shape.with_last(2) for name in ("query", "key", "value"))
    if min(len(shape.dims) for shape in (query, key, value)) < 2:
        raise Undecided
    if differ(query.dims[-1], key.dims[-1]):
        fail(op, f"{{query}} has {query.dims[-1]} features a head, but {{key}} has {key.dims[-1]}")
    batch = query.replacing(query.dims[:-2])
    if op.flag("enable_gqa") is False:
        batch = broadcast(batch, key.replacing(key.dims[:-2])) or batch
    return batch.replacing([*batch.dims, query.dims[-2], value.dims[-1]])


def _check_width(op: Op, name: str, option: str) -> Shape:
    shape, width = tensor(op, name).shape, op.size(option)
    if shape.dims and differ(shape.dims[-1], width):
        fail(
            op,
            f"{{{name}}} has shape {shape}, but {{layer}} expects {width} features in the last dimension",
            option,
            shape.dims[-1],
        )
    return shape


rule("multiheadattention")(lambda op: Parts([_check_width(op, "query", "embed_dim"), None]))
rule("transformerencoderlayer")(lambda op: _check_width(op, "src", "d_model"))
rule("transformerdecoderlayer")(lambda op: _check_width(op, "tgt", "d_model"))
rule("transformerencoder")(lambda op: tensor(op, "src").shape)
rule("transformerdecoder", "transformer")(lambda op: tensor(op, "tgt").shape)
