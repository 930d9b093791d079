"""Convolution, pooling, and the other ops that slide a window."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import Size, divide, floor_divide, fresh, product
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import View, fail, in_each_rank, rule, shape_of, spatial_rank, tensor, trailing
from torchwise.library.shapes.norms import check_channels
from torchwise.library.shapes.parts import windows_along


def batched(op: Op, spatial: int) -> Shape:
    """The input of a layer over `spatial` dimensions. Where its rank is unknown, it is taken to have a batch."""
    if op.input:
        op.input.assume_rank(op.it, spatial + 2)
    shape = shape_of(op)
    if shape.rest:
        return Shape.of_rank(spatial + 2)
    if shape.rank not in (spatial + 1, spatial + 2):
        fail(op, f"{{layer}} expects {spatial + 1} or {spatial + 2} dimensions, but {{input}} has shape {shape}")
    return shape


def _rounded_up(room: Size, step: Size, reach: Size) -> Size:
    """With `ceil_mode`, a last window counts unless it would start beyond `reach`, in the padding."""
    if not (isinstance(room, int) and isinstance(step, int) and isinstance(reach, int)) or step <= 0:
        return fresh()
    last = -(-room // step)
    return last + (last * step < reach)


def _positions(op: Op, shape: Shape, kernel: Sequence[Size], stride: Sequence[Size]) -> list[Size]:
    """How many positions a sliding window has in each spatial dimension."""
    count, mode = len(kernel), op.constant_or_none("padding")
    if mode == "same":
        return list(shape.dims[-count:])
    padding = [0] * count if mode == "valid" else op.sizes("padding", count=count, default=0)
    dilation = op.sizes("dilation", count=count, default=1)
    rounds_up = op.flag("ceil_mode") if "pool" in op.name else False
    result: list[Size] = []
    for size, width, step, pad, spread in zip(shape.dims[-count:], kernel, stride, padding, dilation, strict=True):
        room = size + 2 * pad - spread * (width - 1) - 1
        if rounds_up is not False:
            result.append(_rounded_up(room, step, size + pad) if rounds_up else fresh())
        elif isinstance(room, int) and room < 0:
            window = "×".join(map(str, kernel))
            fail(op, f"{{input}} has shape {shape}, which is smaller than the {window} window of {{layer}}")
        else:
            result.append(floor_divide(room, step) + 1)
    return result


def _spread_out(op: Op, shape: Shape, kernel: Sequence[Size], stride: Sequence[Size]) -> list[Size]:
    """The spatial sizes after a transposed convolution."""
    count = len(kernel)
    if op.given("output_size") is not None:
        return [fresh() for _ in kernel]
    padding, extra = (op.sizes(name, count=count, default=0) for name in ("padding", "output_padding"))
    dilation = op.sizes("dilation", count=count, default=1)
    axes = zip(shape.dims[-count:], kernel, stride, padding, dilation, extra, strict=True)
    return [
        (size - 1) * step - 2 * pad + spread * (width - 1) + more + 1 for size, width, step, pad, spread, more in axes
    ]


@rule(*in_each_rank("conv", "conv_transpose"))
def _convolution(op: Op) -> Shape:
    count, is_transposed = spatial_rank(op), "transpose" in op.name
    kernel_size = op.given("kernel_size")
    given = len(kernel_size.items.values) if isinstance(kernel_size, Ordered) and kernel_size.items.exact else 0
    if given > count:
        fail(op, f"{{layer}} is a {count}D convolution, but its `kernel_size` has {given} sizes")
    weight = tensor(op, "weight").shape.with_rank(count + 2)
    if weight is None:
        raise Undecided
    rows, columns, *kernel = weight.dims
    groups = op.size("groups", default=1)
    declared = op.size("out_channels" if is_transposed else "in_channels") if op.layer else None
    # The weight decides, as it may have been replaced. Only a symbolic size does not survive dividing by the groups.
    is_exact = groups == 1 or (isinstance(declared, int) and isinstance(groups, int))
    grouped = columns * groups if declared is None or is_exact else declared
    inputs, outputs = (rows, grouped) if is_transposed else (grouped, rows)
    shape, stride = batched(op, count), op.sizes("stride", count=count, default=1)
    check_channels(op, shape, -count - 1, inputs, "in_channels")
    sizes = _spread_out(op, shape, kernel, stride) if is_transposed else _positions(op, shape, kernel, stride)
    return Shape((*shape.dims[: -count - 1], outputs, *sizes))


@rule(*in_each_rank("max_pool", "avg_pool", "lp_pool"))
def _pool(op: Op) -> Shape:
    count, given = spatial_rank(op), op.given("stride")
    shape, kernel = batched(op, count), op.sizes("kernel_size", count=count)
    is_left_out = not op.call.partial if given is None else given.length(op.it) == 0
    stride = kernel if is_left_out else op.sizes("stride", count=count)
    return Shape((*shape.dims[:-count], *_positions(op, shape, kernel, stride)))


@rule(*in_each_rank("adaptive_max_pool", "adaptive_avg_pool"))
def _adaptive_pool(op: Op) -> Shape:
    count, shape = spatial_rank(op), shape_of(op)
    if shape.rest or len(shape.dims) < count:
        shape = batched(op, count)
    return Shape((*shape.dims[:-count], *op.sizes("output_size", count=count)))


@rule("unfold")
def _unfold(op: Op) -> View | Shape:
    if op.api.startswith("torch.Tensor"):
        return windows_along(op)
    shape, kernel = batched(op, 2), op.sizes("kernel_size", count=2)
    patches = product(_positions(op, shape, kernel, op.sizes("stride", count=2, default=1)))
    return Shape((*shape.dims[:-3], shape.dims[-3] * product(kernel), patches))


@rule("fold")
def _fold(op: Op) -> Shape:
    shape = trailing(op, 2)
    channels = divide(shape.dims[-2], product(op.sizes("kernel_size", count=2)))
    return shape.replacing([*shape.dims[:-2], channels or fresh(), *op.sizes("output_size", count=2)])
