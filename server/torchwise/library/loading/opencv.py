"""The arrays that OpenCV reads, resizes and recolours: bytes, with the channels last."""

from __future__ import annotations

import re

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.scalars import Const, constant
from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.values import Value
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.numpy.array import Array
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import function

_READ_AS: dict[object, tuple[int, ...]] = {1: (3,), "cv2.IMREAD_COLOR": (3,), 0: (), "cv2.IMREAD_GRAYSCALE": ()}
"""The other flags keep the depth or the channels of the file."""
_CHANNELS = {"GRAY": (), "RGB": (3,), "BGR": (3,), "HSV": (3,), "LAB": (3,), "RGBA": (4,), "BGRA": (4,)}
_CONVERSION = re.compile(r"cv2\.COLOR_(?:GRAY|RGBA?|BGRA?|HSV|LAB)2(\w+)")


def _like(image: Array, shape: Shape) -> Array:
    return Array(image.dtype, shape, Memory.new(), image.dtype_at, is_contiguous=True)


@function("cv2.imread")
def _read(it: Interpreter, call: Call) -> Value:
    flag = call.arg(1, "flags", default=Const(1))
    channels = _READ_AS.get(flag.api or constant(flag))
    if channels is None:
        return Foreign("cv2")
    return Array("uint8", Shape((fresh(least=1), fresh(least=1), *channels)), Memory.new(), call.at, is_contiguous=True)


@function("cv2.resize")
def _resize(it: Interpreter, call: Call) -> Value:
    image = call.arg(0, "src").current(it)
    if not isinstance(image, Array):
        return Foreign("cv2")
    channels = image.shape.dims[2:]
    if image.shape.rank not in (2, 3) or not all(isinstance(count, int) and count > 1 for count in channels):
        return _like(image, Shape.unknown(has_dimensions=True))  # a single channel is dropped
    return _like(image, Shape((*_extent(call.arg(1, "dsize")), *channels)))


def _extent(size: Value) -> tuple[Size, Size]:
    """The width comes first, and zeros leave the size to `fx` and `fy`."""
    is_pair = isinstance(size, Ordered) and size.items.size == 2 and size.items.exact
    width, height = map(size_of, size.items.values) if isinstance(size, Ordered) and is_pair else (None, None)
    return (height, width) if height and width else (fresh(least=1), fresh(least=1))


@function("cv2.cvtColor")
def _recolour(it: Interpreter, call: Call) -> Value:
    image, conversion = call.arg(0, "src").current(it), _CONVERSION.fullmatch(call.arg(1, "code").api or "")
    if not isinstance(image, Array):
        return Foreign("cv2")
    channels = _CHANNELS.get(conversion[1]) if conversion and image.shape.rank in (2, 3) else None
    return _like(image, Shape.unknown(True) if channels is None else Shape((*image.shape.dims[:2], *channels)))
