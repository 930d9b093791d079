"""Normalisation layers."""

from __future__ import annotations

from torchwise.engine.sizes import Size, differ, product
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op
from torchwise.library.ops.sizes import shape_from
from torchwise.library.shapes.base import described, fail, in_each_rank, rule, shape_of, spatial_rank, tensor


def check_channels(op: Op, shape: Shape, axis: int, expected: Size, option: str) -> None:
    channels, position = shape.dims[axis], axis % len(shape.dims)
    if not differ(channels, expected) or shape.count == 0:
        return
    problem = (
        f"{{input}} has shape {shape}, so {channels} channels in dimension {position}; {{layer}} expects {expected}"
    )
    if expected in shape.dims[position + 1 :]:
        fail(op, f"{problem}. The channels seem to be in another dimension")
    fail(op, problem, option, channels)


def _check_rank(op: Op, shape: Shape, ranks: tuple[int, ...]) -> None:
    if shape.rank is not None and shape.rank not in ranks:
        fail(op, f"{{layer}} expects {' or '.join(map(str, ranks))} dimensions, but {described(op)}")


def _measures_input(op: Op) -> bool:
    """Whether the layer certainly normalises with the input's own statistics, rather than running ones."""
    if op.layer is None:
        return op.flag("training") is True
    return op.flag("track_running_stats") is False or op.is_training is True


def _check_batch(op: Op, shape: Shape) -> None:
    if _measures_input(op) and product((shape.dims[0], *shape.dims[2:])) == 1:
        fail(op, f"{described(op)}, which gives {{layer}} only one value per channel to take statistics of in training")


def _check_held(op: Op, shape: Shape, axis: int, option: str) -> None:
    """The layer's tensors decide, as pruning replaces them. Without any, every number of channels will do."""
    channels = shape_of(op, "running_mean", "weight").count
    if channels is not None:
        check_channels(op, shape, axis, channels, option)


@rule(*in_each_rank("batch_norm"))
def _batch_norm_layer(op: Op) -> Shape:
    source, ranks = tensor(op), (2, 3) if spatial_rank(op) == 1 else (spatial_rank(op) + 2,)
    if len(ranks) == 1:
        source.assume_rank(op.it, ranks[0])
    shape = source.shape
    _check_rank(op, shape, ranks)
    if shape.rank is not None:
        _check_held(op, shape, 1, "num_features")
        _check_batch(op, shape)
    return shape


@rule("batch_norm")
def _batch_norm(op: Op) -> Shape:
    shape = tensor(op).shape
    if (shape.rank or 0) > 1:
        _check_held(op, shape, 1, "num_features")
        if op.api.startswith("torch.nn"):
            _check_batch(op, shape)
    return shape


@rule(*in_each_rank("instance_norm"))
def _instance_norm(op: Op) -> Shape:
    shape, count = tensor(op).shape, spatial_rank(op)
    _check_rank(op, shape, (count + 1, count + 2))
    if shape.rank is not None:
        if op.flag("affine"):
            _check_held(op, shape, -count - 1, "num_features")
        if _measures_input(op) and product(shape.dims[-count:]) == 1:
            fail(op, f"{described(op)}, which gives {{layer}} only one value per channel to take statistics of")
    return shape


@rule("group_norm")
def _group_norm(op: Op) -> Shape:
    shape, groups = tensor(op).shape, op.size("num_groups")
    if shape.rank in (0, 1):
        fail(op, f"{{layer}} expects at least 2 dimensions, but {described(op)}")
    if shape.rank is None:
        return shape
    if op.layer:
        _check_held(op, shape, 1, "num_channels")
    channels = shape.dims[1]
    if isinstance(channels, int) and isinstance(groups, int) and groups > 0 and channels % groups:
        fail(op, f"{{input}} has {channels} channels, which {{layer}} cannot split into {groups} groups")
    return shape


@rule("layer_norm", "rms_norm")
def _layer_norm(op: Op) -> Shape:
    shape, given = tensor(op).shape, op.given("normalized_shape")
    wanted = shape_from(op.it, given) if given else Shape.unknown()
    is_too_short = shape.rank is not None and shape.rank < len(wanted.dims)
    if is_too_short or any(map(differ, reversed(shape.dims), reversed(wanted.dims))):
        problem = f"{described(op)}, but {{layer}} normalises trailing dimensions of {wanted}"
        if wanted.rank == 1 and shape.dims and wanted.dims[0] not in shape.dims:
            fail(op, problem, "normalized_shape", shape.dims[-1])
        fail(op, problem)
    return shape
