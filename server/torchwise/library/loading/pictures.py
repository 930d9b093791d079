"""PIL images, with their channels and size."""

from __future__ import annotations

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.heap import Guard
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.values import Value
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.numpy.array import Array
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import function

_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}
"""The modes with eight bits a channel."""
_KEEP_MODE = frozenset({"crop", "rotate", "transpose", "filter", "copy"})


class Picture(Foreign):
    types = ("PIL.Image.Image",)

    def __init__(self, shape: Shape, at: Place) -> None:
        super().__init__("PIL")
        self.shape = shape
        """Channels, height and width."""
        self.at = at

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        channels, height, width = self.shape.dims
        if name == "convert":
            return Builtin(lambda it, call: Picture(Shape((_channels(call.arg(0, "mode")), height, width)), self.at))
        if name == "resize":
            return Builtin(lambda it, call: Picture(Shape((channels, *_extent(it, call, 0))), self.at))
        if name in _KEEP_MODE:
            return Builtin(lambda it, call: Picture(Shape((channels, fresh(), fresh())), self.at))
        if name in ("thumbnail", "putalpha"):  # these work in place
            self.shape = Shape.of_rank(3)
        return super().attribute(it, name, at)

    def array(self, it: Interpreter, at: Place) -> Value:
        """What NumPy makes of it. A mode that is not known may have more than eight bits."""
        channels, *extent = self.shape.dims
        if not isinstance(channels, int):
            return Foreign("numpy")
        shape = Shape((*extent, channels) if channels > 1 else tuple(extent))
        return Array("uint8", shape, Memory.new(), at, is_contiguous=True)

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        if isinstance(other, Picture):
            return Picture(self.shape.join(other.shape), self.at)
        return super().merge(it, other, guard)


def _channels(mode: Value) -> Size:
    return _CHANNELS.get(constant(mode)) or fresh()


def _extent(it: Interpreter, call: Call, position: int) -> tuple[Size, Size]:
    """PIL gives the width first."""
    width, height = (size_of(side) or fresh() for side in call.arg(position, "size").unpack(it, 2, call.at))
    return height, width


function("PIL.Image.open", "PIL.Image.fromarray")(lambda it, call: Picture(Shape.of_rank(3), call.at))
function("PIL.Image.new")(
    lambda it, call: Picture(Shape((_channels(call.arg(0, "mode")), *_extent(it, call, 1))), call.at)
)
