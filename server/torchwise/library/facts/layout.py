"""Strides. Symbolic sizes stand as large distinct numbers, so torch's integer rules apply to them too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from torchwise.engine.place import Place
from torchwise.engine.sizes import may_be_one, sample
from torchwise.library.facts.shape import Shape


class Breaks(NamedTuple):
    """What is known of the strides of a tensor whose rank is not. Its sizes are taken to be above 1."""

    shape: Shape
    """They hold only while the tensor has this shape."""
    runs: int
    """The least number of dimensions that a view of it needs."""
    is_between_rows: bool
    """Whether its dimensions before the last cannot be merged."""
    is_swapped: bool = False
    """Whether two dimensions changed places. The only matrix that it can be viewed as is then itself."""
    undone_by: tuple[int, int] | None = None
    """The dimensions to transpose, if that makes it contiguous again."""


class Layout(NamedTuple):
    strides: tuple[int, ...] | None = None
    is_contiguous: bool | None = None
    at: Place | None = None
    """The op that made it other than contiguous."""
    may_be_channels_last: bool = False
    """It is contiguous, but sizes of 1 may let a convolution take it for channels-last and keep that order."""
    breaks: Breaks | None = None

    def of(self, shape: Shape) -> tuple[int, ...] | None:
        sizes = sampled(shape)
        if sizes is None:
            return None
        if self.is_contiguous:
            return dense(sizes, range(len(sizes)))
        return self.strides if self.strides is not None and len(self.strides) == len(sizes) else None

    def repeats(self, shape: Shape) -> list[int]:
        """The dimensions along which every element is the same memory."""
        strides = None if self.is_contiguous else self.of(shape)
        return [axis for axis, stride in enumerate(strides or ()) if stride == 0 and shape.dims[axis] not in (0, 1)]


CONTIGUOUS = Layout(is_contiguous=True)
UNKNOWN = Layout()


def sampled(shape: Shape) -> list[int] | None:
    sizes = [sample(size) for size in shape.dims]
    return None if shape.rest or any(size <= 0 for size in sizes) else sizes


def dense(sizes: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Strides without gaps, given the dimensions from outermost to innermost."""
    strides, step = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis], step = step, step * sizes[axis]
    return tuple(strides)


def strided(shape: Shape, strides: Sequence[int] | None, at: Place | None) -> Layout:
    sizes = sampled(shape)
    if sizes is None or strides is None:
        return UNKNOWN
    plain = dense(sizes, range(len(sizes)))
    if all(size == 1 or a == b for size, a, b in zip(sizes, strides, plain, strict=True)):
        return CONTIGUOUS
    return Layout(tuple(strides), False, at)


def broken(source: Shape, layout: Layout, breaks: Breaks, at: Place) -> Layout:
    """The layout of a view that leaves these breaks in a contiguous tensor. One that was transposed stays broken."""
    is_doubtful = (source.rest is not None and source.rest.has_ones) or any(map(may_be_one, source.dims))
    if layout.breaks and layout.breaks.undone_by and layout.breaks.shape == source and not is_doubtful:
        return Layout(at=layout.at, breaks=Breaks(breaks.shape, 2, is_between_rows=False))
    return Layout(at=at, breaks=breaks) if layout.is_contiguous and not is_doubtful else UNKNOWN


def runs(sizes: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The stretches of evenly spaced elements, innermost first, each as its count and step."""
    found: list[tuple[int, int]] = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size == 1:
            continue
        if found and stride == math.prod(found[-1]):
            found[-1] = (found[-1][0] * size, found[-1][1])
        else:
            found.append((size, stride))
    return found


def view_strides(old: Sequence[int], strides: Sequence[int], new: Sequence[int]) -> tuple[int, ...] | None:
    """The strides of a view with as many elements, or `None` if one dimension would span a break in memory."""
    result, left, step, pending = [], 1, 1, iter(runs(old, strides))
    for size in reversed(new):
        if left == 1 and size != 1:
            left, step = next(pending, (1, 1))
        if left % size:
            return None
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))


def elementwise(shape: Shape, inputs: Sequence[tuple[Shape, Layout]]) -> Layout:
    """An elementwise result is dense, in the order of its first input, if that spans all its dimensions."""
    if all(layout.is_contiguous for _, layout in inputs):
        return next((layout for _, layout in inputs if layout.may_be_channels_last), CONTIGUOUS)
    given, layout = next((pair for pair in inputs if pair[0].rank != 0), inputs[0])
    sizes, strides = sampled(shape), layout.of(given)
    if sizes is None or strides is None or given.rank != shape.rank:
        return UNKNOWN
    axes = [axis for axis, size in enumerate(sizes) if size != 1]
    steps = {strides[axis] for axis in axes if given.dims[axis] != 1 and strides[axis] != 0}
    if len(steps) < len(axes):
        return UNKNOWN
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    return strided(shape, dense(sizes, order), layout.at)


def channels_last(shape: Shape, at: Place | None) -> Layout:
    """Unknown where a size of 1 leaves the order open."""
    sizes = sampled(shape)
    if sizes is None or len(sizes) != 4 or 1 in sizes[1:]:
        return UNKNOWN
    return strided(shape, dense(sizes, (0, 2, 3, 1)), at)


def time_major(shape: Shape, at: Place) -> Layout:
    """Of a batch-first view of what a kernel wrote step by step. An unknown rank is taken as 3."""
    if shape.rest:
        return broken(shape, CONTIGUOUS, Breaks(shape, 3, is_between_rows=True), at)
    sizes = sampled(shape) if shape.rank == 3 else None
    return strided(shape, dense(sizes, (1, 0, 2)), at) if sizes else UNKNOWN
