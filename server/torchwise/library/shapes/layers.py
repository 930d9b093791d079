"""Linear layers, embeddings and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.sizes import Size, differ, fresh
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.shape import Rest, Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import Parts, View, check_values, described, fail, ranked, rule, shape_of, unequal


def _check_features(op: Op, expected: Size, option: str) -> None:
    shape = shape_of(op)
    if shape.rank == 0:
        fail(op, f"{{input}} has no dimensions; {{layer}} expects {expected} features in the last")
    if shape.dims and differ(shape.dims[-1], expected):
        fail(
            op,
            f"{{input}} has {{features}} in its last dimension; {{layer}} expects {expected}",
            option,
            shape.dims[-1],
        )


def _with_features(op: Op, features: Size) -> Shape:
    shape = shape_of(op).with_last(1)
    return shape.replacing([*shape.dims[:-1], features])


def _matrix(op: Op) -> tuple[Size, Size]:
    weight = ranked(op, "weight")
    if len(weight) != 2:
        raise Undecided
    return weight[0], weight[1]


@rule("linear")
def _linear(op: Op) -> Shape:
    outputs, inputs = _matrix(op)
    _check_features(op, inputs, "in_features")
    return _with_features(op, outputs)


@rule("embedding")
def _embedding(op: Op) -> Shape:
    shape, (rows, width) = shape_of(op), _matrix(op)
    check_values(op, "input", rows, f"{{layer}} has {rows} rows")
    return shape.replacing([*shape.dims, width])


@rule("embedding_bag")
def _embedding_bag(op: Op) -> Shape:
    shape = shape_of(op)
    return Shape((shape.dims[0] if shape.rank == 2 else fresh(), _matrix(op)[1]))


def _check_state(op: Op, expected: Sequence[Shape]) -> None:
    """An LSTM's `hx` is a pair, and so has two operands."""
    given = [operand.tensor.shape for operand in op.operands if operand.name == "hx"]
    for shape, wanted in zip(given, expected, strict=False) if not op.others else ():
        if unequal(shape, wanted):
            fail(op, f"{{hx}} has shape {shape}, but {{layer}} expects a state of shape {wanted}")


def _batch(op: Op) -> tuple[Size, ...]:
    shape, is_batch_first = shape_of(op), op.flag("batch_first")
    if shape.rank == 2:
        return ()
    return (fresh() if is_batch_first is None else shape.dims[0 if is_batch_first else 1],)


@rule("rnn", "gru", "lstm")
def _recurrent(op: Op) -> Parts:
    """Gives the shapes of the output, the hidden state, and an LSTM's cell state."""
    if op.layer is None:
        raise Undecided
    rank, is_both_ways = shape_of(op).rank, op.flag("bidirectional")
    if rank not in (2, 3, None):
        fail(op, f"{{layer}} expects 2 or 3 dimensions, but {described(op)}")
    _check_features(op, op.size("input_size"), "input_size")
    ways: Size = fresh() if is_both_ways is None else 1 + is_both_ways
    hidden, projected = op.size("hidden_size"), op.size("proj_size", default=0) if op.name == "lstm" else 0
    width = hidden if projected == 0 else projected if isinstance(projected, int) else fresh()
    depth = op.size("num_layers", default=1) * ways
    if rank is None:
        states = [Shape((size,), Rest(is_present=True, front=[depth])) for size in (width, hidden)]
        state = shape_of(op, "hx")
        if state.rank in (2, 3):
            leading = (depth, *state.dims[1:-1])
            _check_state(op, [Shape((*leading, size)) for size in (width, hidden)])
    else:
        leading = (depth, *_batch(op))
        states = [Shape((*leading, size)) for size in (width, hidden)]
        _check_state(op, states)
    output = _with_features(op, width * ways)
    if rank is None and op.it.is_assuming and op.flag("batch_first"):  # that option means nothing without a batch
        output = output.with_rank(3) or output
    whole = View(output, layouts.time_major(output, op.at)) if op.flag("batch_first") else output
    return Parts([whole, *(View(state, layouts.CONTIGUOUS) for state in states)])


@rule("rnncell", "grucell", "lstmcell")
def _cell(op: Op) -> Shape:
    if shape_of(op).rank not in (1, 2, None):
        fail(op, f"{{layer}} expects 1 or 2 dimensions, but {described(op)}")
    _check_features(op, op.size("input_size"), "input_size")
    result = _with_features(op, op.size("hidden_size"))
    if result.rank == 2:
        _check_state(op, [result, result])
    return result
