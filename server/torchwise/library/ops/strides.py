"""The strides of an op's result, where its shape rule does not give them."""

from __future__ import annotations

from torchwise.engine.scalars import Plain, constant
from torchwise.engine.sizes import may_be_one
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.layout import Layout
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op
from torchwise.library.table import Output

_JOINS = frozenset({"cat", "concat", "concatenate"})
_KEEP_CHANNELS_LAST = _JOINS | {"conv2d", "conv_transpose2d", "batch_norm2d", "max_pool2d", "avg_pool2d", "pad"}
_RESAMPLE = frozenset({"interpolate", "upsample"})
"""These keep it on the CPU. On a GPU, that may depend on the number of channels."""
ONE_KERNEL = frozenset(
    {"add", "sub", "mul", "div", "pow", "floor_divide", "remainder", "fmod", "maximum", "minimum", "atan2"}
    | {"eq", "ne", "lt", "le", "gt", "ge"}
    | {f"{kind}_{name}" for kind in ("bitwise", "logical") for name in ("and", "or", "xor")}
)
"""Binary ops in which the first operand decides the stride order. Others may combine theirs in any order."""


def result_layout(op: Op, output: Output, shape: Shape) -> Layout:
    if op.given("memory_format") is not None or output.alias == "view":
        return layouts.UNKNOWN
    if _keeps_channels_last(op):
        return layouts.channels_last(shape, op.operands[0].tensor.facts.layout.at)
    if output.layout == "contiguous" or (op.name == "conv1d" and _copies_input(op)):
        return layouts.CONTIGUOUS
    if any(not isinstance(value, Plain) for _, value in op.others):
        return layouts.UNKNOWN
    inputs = [(operand.tensor.shape, operand.tensor.facts.layout) for operand in op.operands]
    if output.layout == "preserve" and inputs:
        first = layouts.elementwise(shape, inputs)
        is_settled = op.name in ONE_KERNEL or len(inputs) == 1
        return first if is_settled or first[:2] == layouts.elementwise(shape, inputs[::-1])[:2] else layouts.UNKNOWN
    is_plain = all(layout.is_contiguous and not layout.may_be_channels_last for _, layout in inputs)
    return layouts.CONTIGUOUS if output.keeps_contiguous and is_plain else layouts.UNKNOWN


def _keeps_channels_last(op: Op) -> bool:
    images = op.operands if op.name in _JOINS else op.operands[:1]
    if not images or images[0].tensor.facts.layout.strides is None or (op.name in _JOINS and op.others):
        return False
    if op.name not in _KEEP_CHANNELS_LAST and not (op.name in _RESAMPLE and images[0].tensor.facts.device.is_cpu):
        return False
    mode = op.given("mode" if op.name == "pad" else "padding_mode")  # other padding may make a contiguous copy
    return (mode is None or constant(mode) in ("zeros", "constant")) and all(
        image.facts.layout.strides == (layouts.channels_last(image.shape, None).strides or ()) for _, image, _ in images
    )


def _copies_input(op: Op) -> bool:
    """A 1D convolution makes its input contiguous, but a size of 1 can leave that looking channels-last."""
    dims = op.input.shape.dims if op.layer and op.input else ()
    return len(dims) == 3 and not any(map(may_be_one, dims[1:]))
