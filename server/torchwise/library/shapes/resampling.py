"""Ops that pad, scale or resample spatial dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torchwise.engine.scalars import constant
from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import Size, differ, floor_divide, fresh
from torchwise.engine.values import Value
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.ops.sizes import ShapeValue, shape_from
from torchwise.library.shapes.base import (
    described,
    exceeds,
    fail,
    in_each_rank,
    ranked,
    rule,
    spatial_rank,
    tensor,
    trailing,
)

_COPYING_MODES = ("reflect", "replicate", "circular")
_MODE_RANKS = {"linear": 3, "bilinear": 4, "bicubic": 4, "trilinear": 5}


def _padded(op: Op, amounts: Sequence[Size], reflects: bool) -> Shape:
    """`amounts` has a pair for each dimension, from the last backwards."""
    shape = trailing(op, len(amounts) // 2)
    dims = list(shape.dims)
    for position, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        if reflects and any(exceeds(amount + 1, dims[-position]) for amount in pair):
            fail(op, f"{described(op)}, but padding by reflection must be smaller than the size that it pads")
        dims[-position] += sum(pair)
    return shape.replacing(dims)


@rule("pad", "constant_pad_nd")
def _pad(op: Op) -> Shape:
    given = op.given("pad")
    amounts = shape_from(op.it, given) if given else Shape.unknown()
    if amounts.rest or len(amounts.dims) % 2:
        return Shape.of_rank(len(ranked(op)))
    mode, rank, count = op.constant_or_none("mode"), tensor(op).shape.rank, len(amounts.dims) // 2
    if mode in _COPYING_MODES and rank is not None and rank - count not in (1, 2):
        fail(op, f'{described(op)}, but mode "{mode}" pads all dimensions after the first one or two, not {count}')
    return _padded(op, amounts.dims, mode == "reflect")


@rule(*in_each_rank("constant_pad", "zero_pad", "reflection_pad", "replication_pad", "circular_pad"))
def _pad_layer(op: Op) -> Shape:
    given, count = op.given("padding"), 2 * spatial_rank(op)
    if isinstance(given, Ordered) and given.items.size != count:
        raise Undecided
    return _padded(op, op.sizes("padding", count=count), op.name.startswith("reflection"))


def _scaled(size: Size, scale: Value | None) -> Size:
    factor = constant(scale)
    if not isinstance(factor, int | float) or not math.isfinite(factor):
        return fresh()
    if factor == int(factor):
        return size * int(factor)
    return math.floor(size * factor) if isinstance(size, int) else fresh()


@rule("interpolate", "upsample", "upsampling_nearest2d", "upsampling_bilinear2d")
def _interpolate(op: Op) -> Shape:
    dims, mode = ranked(op), op.constant_or_none("mode")
    if len(dims) not in (3, 4, 5):
        fail(op, f"{{layer}} expects a batch, channels and 1 to 3 spatial dimensions, but {described(op)}")
    if _MODE_RANKS.get(str(mode), len(dims)) != len(dims):
        fail(op, f"{mode} interpolation takes {_MODE_RANKS[str(mode)]} dimensions, but {described(op)}")
    count, factor = len(dims) - 2, op.given("scale_factor")
    if (size := op.given("size")) is not None:
        asked = size.length(op.it) if isinstance(size, Ordered | ShapeValue) else None
        if isinstance(asked, int) and asked != count:
            fail(op, f"{described(op)}, so `size` needs {count} numbers, not {asked}")
        return Shape((*dims[:2], *op.sizes("size", count=count)))
    is_listed = isinstance(factor, Ordered) and factor.items.exact and len(factor.items.values) == count
    factors = factor.items.values if is_listed and isinstance(factor, Ordered) else [factor] * count
    return Shape((*dims[:2], *map(_scaled, dims[2:], factors)))


def _is_no_multiple(size: Size, factor: Size) -> bool:
    return isinstance(size, int) and isinstance(factor, int) and factor > 0 and size % factor != 0


@rule("pixel_shuffle")
def _pixel_shuffle(op: Op) -> Shape:
    shape, factor = trailing(op, 3), op.size("upscale_factor")
    (channels, height, width), area = shape.dims[-3:], factor * factor
    if _is_no_multiple(channels, area):
        fail(op, f"{{input}} has {channels} channels, but {{layer}} needs a multiple of {factor}×{factor} = {area}")
    return shape.replacing([*shape.dims[:-3], floor_divide(channels, area), height * factor, width * factor])


@rule("pixel_unshuffle")
def _pixel_unshuffle(op: Op) -> Shape:
    shape, factor = trailing(op, 3), op.size("downscale_factor")
    channels, *sides = shape.dims[-3:]
    if any(_is_no_multiple(side, factor) for side in sides):
        fail(op, f"{described(op)}, but {{layer}} needs a height and width that are multiples of {factor}")
    sides = [floor_divide(side, factor) for side in sides]
    return shape.replacing([*shape.dims[:-3], channels * factor * factor, *sides])


@rule("grid_sample")
def _grid_sample(op: Op) -> Shape:
    dims = ranked(op)
    grid = tensor(op, "grid").shape.with_rank(len(dims))
    if len(dims) not in (4, 5):
        fail(op, f"`grid_sample` takes 4 or 5 dimensions, but {described(op)}")
    if grid is None or differ(grid.dims[0], dims[0]) or differ(grid.dims[-1], len(dims) - 2):
        needs = f"{len(dims)} dimensions, the same batch size, and {len(dims) - 2} coordinates in the last"
        fail(op, f"{described(op, 'input', 'grid')}, but the grid needs {needs}")
    return Shape((*dims[:2], *grid.dims[1:-1]))


@rule("affine_grid")
def _affine_grid(op: Op) -> Shape:
    given = op.given("size")
    size = shape_from(op.it, given) if given else Shape.unknown()
    if size.rank not in (4, 5):
        raise Undecided
    return Shape((size.dims[0], *size.dims[2:], len(size.dims) - 2))
