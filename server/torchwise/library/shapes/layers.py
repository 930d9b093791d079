"""Linear layers, convolution, pooling, norms and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.sizes import Size, differ, floor_divide, fresh
from torchwise.engine.values import constant
from torchwise.library.facts.shape import Rest, Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.ops.sizes import shape_from
from torchwise.library.shapes.base import Parts, fail, ranked, rule, tensor

_EACH_RANK = (1, 2, 3)


def _input(op: Op) -> Shape:
    return op.input.shape if op.input else Shape.unknown()


@rule("linear")
def _linear(op: Op) -> Shape:
    shape, weight = _input(op).with_last(1), ranked(op, "weight")
    if len(weight) != 2 or not shape.dims:
        raise Undecided
    if differ(shape.dims[-1], weight[1]):
        fail(
            op,
            f"{{input}} has {{features}} in its last dimension; {{layer}} expects {weight[1]}",
            "in_features",
            shape.dims[-1],
        )
    return shape.replacing([*shape.dims[:-1], weight[0]])


rule("embedding")(lambda op: _input(op).replacing([*_input(op).dims, ranked(op, "weight")[-1]]))
rule("embedding_bag")(lambda op: Shape((ranked(op)[0] if _input(op).rank == 2 else fresh(), ranked(op, "weight")[-1])))


def _batched(op: Op, spatial: int) -> Shape:
    """The input of a layer over `spatial` dimensions. Where its rank is unknown, it is taken to have a batch."""
    shape = (op.input and op.input.assume_rank(op.it, spatial + 2)) or _input(op)
    if shape.rest:
        return Shape.of_rank(spatial + 2)
    if shape.rank not in (spatial + 1, spatial + 2):
        fail(op, f"{{layer}} expects {spatial + 1} or {spatial + 2} dimensions, but {{input}} has shape {shape}")
    return shape


def _slid(op: Op, shape: Shape, kernel: Sequence[Size], stride: Sequence[Size]) -> list[Size]:
    """How many positions a sliding window has in each spatial dimension."""
    count, mode = len(kernel), constant(op.given("padding"))
    if mode == "same":
        return list(shape.dims[-count:])
    padding = [0] * count if mode == "valid" else op.sizes("padding", count=count, default=0)
    dilation = op.sizes("dilation", count=count, default=1) if "avg" not in op.name else [1] * count
    rounds_up = "pool" in op.name and op.flag("ceil_mode")
    result: list[Size] = []
    for size, width, step, pad, spread in zip(shape.dims[-count:], kernel, stride, padding, dilation, strict=True):
        room = size + 2 * pad - spread * (width - 1) - 1
        if isinstance(room, int) and room < 0 and rounds_up is False:
            fail(
                op,
                f"{{input}} has shape {shape}, which is smaller than the {'×'.join(map(str, kernel))} window of {{layer}}",
            )
        if rounds_up is False:
            result.append(floor_divide(room, step) + 1)
        elif rounds_up and isinstance(room, int) and isinstance(step, int) and isinstance(size + pad, int) and step > 0:
            last = -(-room // step)
            result.append(last + (last * step < size + pad))  # type: ignore[operator]
        else:
            result.append(fresh())
    return result


def _check_channels(op: Op, shape: Shape, axis: int, expected: Size, option: str) -> None:
    if differ(shape.dims[axis], expected):
        position = axis % len(shape.dims)
        problem = f"{{input}} has shape {shape}, so {shape.dims[axis]} channels in dimension {position}; {{layer}} expects {expected}"
        is_elsewhere = expected in shape.dims[position + 1 :]
        fail(
            op,
            problem + (". The channels seem to be in another dimension" if is_elsewhere else ""),
            None if is_elsewhere else option,
            shape.dims[axis],
        )


@rule(*(f"{name}{rank}d" for name in ("conv", "conv_transpose") for rank in _EACH_RANK))
def _convolution(op: Op) -> Shape:
    count, groups = int(op.name[-2]), op.size("groups", default=1)
    weight = tensor(op, "weight").shape.with_rank(count + 2)
    if weight is None:
        raise Undecided
    shape, (rows, columns, *kernel), stride = (
        _batched(op, count),
        weight.dims,
        op.sizes("stride", count=count, default=1),
    )
    is_transposed = "transpose" in op.name
    _check_channels(
        op,
        shape,
        -count - 1,
        rows if is_transposed else op.size("in_channels") if op.layer else columns * groups,
        "in_channels",
    )
    batch = shape.dims[: -count - 1]
    if not is_transposed:
        return Shape((*batch, rows, *_slid(op, shape, kernel, stride)))
    options = [
        op.sizes(name, count=count, default=default)
        for name, default in (("padding", 0), ("dilation", 1), ("output_padding", 0))
    ]
    sizes = [
        fresh() if op.given("output_size") else (size - 1) * step - 2 * pad + spread * (width - 1) + extra + 1
        for size, width, step, pad, spread, extra in zip(shape.dims[-count:], kernel, stride, *options, strict=True)
    ]
    return Shape((*batch, op.size("out_channels") if op.layer else columns * groups, *sizes))


@rule(*(f"{kind}_pool{rank}d" for kind in ("max", "avg") for rank in _EACH_RANK))
def _pool(op: Op) -> Shape:
    count = int(op.name[-2])
    shape, kernel = _batched(op, count), op.sizes("kernel_size", count=count)
    stride = kernel if op.given("stride") is None and not op.call.partial else op.sizes("stride", count=count)
    return Shape((*shape.dims[:-count], *_slid(op, shape, kernel, stride)))


@rule(*(f"adaptive_{kind}_pool{rank}d" for kind in ("max", "avg") for rank in _EACH_RANK))
def _adaptive_pool(op: Op) -> Shape:
    count, shape = int(op.name[-2]), _input(op)
    shape = _batched(op, count) if shape.rest else shape
    return Shape((*shape.dims[:-count], *op.sizes("output_size", count=count)))


@rule("interpolate", "upsample")
def _interpolate(op: Op) -> Shape:
    dims = ranked(op)
    count = len(dims) - 2
    if count < 1:
        raise Undecided
    if op.given("size") is not None:
        return Shape((*dims[:2], *op.sizes("size", count=count)))
    factor = constant(op.given("scale_factor"))
    is_whole = isinstance(factor, int | float) and factor == int(factor)
    return Shape((*dims[:2], *(size * int(factor) if is_whole else fresh() for size in dims[2:])))


@rule("pixel_shuffle")
def _pixel_shuffle(op: Op) -> Shape:
    shape, factor = tensor(op).shape.with_last(3), op.size("upscale_factor")
    if len(shape.dims) < 3:
        raise Undecided
    channels, height, width = shape.dims[-3:]
    if isinstance(channels, int) and isinstance(factor, int) and factor and channels % factor**2:
        fail(
            op, f"{{input}} has {channels} channels, but {{layer}} needs a multiple of {factor}×{factor} = {factor**2}"
        )
    return shape.replacing([*shape.dims[:-3], floor_divide(channels, factor * factor), height * factor, width * factor])


@rule("pad")
def _pad(op: Op) -> Shape:
    amounts = shape_from(op.it, op.given("pad") or op.args["input"])
    shape = tensor(op).shape.with_last(len(amounts.dims) // 2)
    if amounts.rest or len(amounts.dims) % 2 or len(amounts.dims) > 2 * len(shape.dims):
        raise Undecided
    dims = list(shape.dims)
    for position in range(len(amounts.dims) // 2):
        dims[-1 - position] += amounts.dims[2 * position] + amounts.dims[2 * position + 1]
    return shape.replacing(dims)


@rule(*(f"batch_norm{rank}d" for rank in _EACH_RANK))
def _batch_norm(op: Op) -> Shape:
    ranks = (2, 3) if op.name[-2] == "1" else (int(op.name[-2]) + 2,)
    shape = (len(ranks) == 1 and tensor(op).assume_rank(op.it, ranks[0])) or tensor(op).shape
    if shape.rank is None:
        return shape
    if shape.rank not in ranks:
        fail(op, f"{{layer}} expects {' or '.join(map(str, ranks))} dimensions, but {{input}} has shape {shape}")
    if len(op.operands) > 1:
        _check_channels(op, shape, 1, op.size("num_features"), "num_features")
    return shape


@rule("group_norm")
def _group_norm(op: Op) -> Shape:
    shape = tensor(op).shape
    if (shape.rank or 0) > 1 and op.layer and op.tensor("weight"):
        _check_channels(op, shape, 1, op.size("num_channels"), "num_channels")
    return shape


@rule("layer_norm", "rms_norm")
def _layer_norm(op: Op) -> Shape:
    shape, given = tensor(op).shape, op.given("normalized_shape")
    wanted = shape_from(op.it, given) if given else Shape.unknown()
    if any(differ(a, b) for a, b in zip(reversed(shape.dims), reversed(wanted.dims), strict=False)):
        option = "normalized_shape" if wanted.rank == 1 and wanted.dims[0] not in shape.dims else None
        fail(
            op,
            f"{{input}} has shape {shape}, but {{layer}} normalises trailing dimensions of {wanted}",
            option,
            shape.dims[-1],
        )
    return shape


def _check_recurrent(op: Op, state: Sequence[Size] | None) -> None:
    shape, expected = _input(op), op.size("input_size")
    if shape.dims and differ(shape.dims[-1], expected):
        fail(
            op,
            f"{{input}} has {{features}} in its last dimension; {{layer}} expects {expected}",
            "input_size",
            shape.dims[-1],
        )
    given = op.tensor("hx")
    if given and state and given.shape.rank is not None:
        if given.shape.rank != len(state) or any(map(differ, given.shape.dims, state)):
            fail(op, f"{{hx}} has shape {given.shape}, but {{layer}} expects a state of shape {Shape.of(state)}")


@rule("rnn", "gru", "lstm")
def _recurrent(op: Op) -> Parts:
    if op.layer is None:
        raise Undecided
    both_ways, batch_first, shape = op.flag("bidirectional"), op.flag("batch_first"), _input(op)
    ways: Size = fresh() if both_ways is None else 1 + both_ways
    width = op.size("hidden_size") if op.size("proj_size", default=0) == 0 else fresh()
    layers = op.size("num_layers", default=1) * ways
    if shape.rank not in (2, 3, None):
        fail(op, f"{{layer}} expects 2 or 3 dimensions, but {{input}} has shape {shape}")
    batch = (
        []
        if shape.rank == 2
        else [shape.dims[0 if batch_first else 1] if shape.rank and batch_first is not None else fresh()]
    )
    _check_recurrent(op, [layers, *batch, width] if shape.rank else None)
    leading = shape.with_last(1)
    state = Shape((layers, *batch, width)) if shape.rank else Shape((width,), Rest(is_present=True))
    return Parts([leading.replacing([*leading.dims[:-1], width * ways]), state])


@rule("rnncell", "grucell", "lstmcell")
def _cell(op: Op) -> Shape:
    shape = _input(op).with_last(1)
    result = shape.replacing([*shape.dims[:-1], op.size("hidden_size")])
    _check_recurrent(op, result.dims if result.rank else None)
    return result
