"""`torchvision.transforms`: what kind of image each gives, and of what size."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from torchwise.engine.calls import Call, Model
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, constant
from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.values import Items, Unknown, Value
from torchwise.library.facts import dtypes, graph, layout
from torchwise.library.facts.device import CPU, How, Origin
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.loading.events import Composed, Transforming
from torchwise.library.loading.pictures import Picture
from torchwise.library.numpy.array import Array
from torchwise.library.registry import function
from torchwise.library.tensor import Facts, Tensor, unknown_facts

PACKAGE = "torchvision.transforms"
_SIZED = frozenset({"Resize", "CenterCrop", "RandomCrop", "RandomResizedCrop"})
_KEEPS_SIZE = frozenset({
    "Normalize", "RandomErasing", "RandomHorizontalFlip", "RandomVerticalFlip", "ColorJitter", "RandomAffine",
    "RandomPerspective", "RandomGrayscale", "GaussianBlur", "Grayscale", "ConvertImageDtype",
})  # fmt: skip
_OTHERS = re.compile(r"To(?:Tensor|PILImage)|PILToTensor|Lambda|Pad|Random(?!Apply|Choice|Order)\w+")
NEEDS_TENSOR = frozenset({"Normalize", "RandomErasing", "ConvertImageDtype"})


class _Sized(Unknown):
    """A picture or a tensor, of which a transform has fixed the size."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape


class Transform(Value):
    def __init__(self, kind: str, built: Call) -> None:
        self.kind = kind
        self.built = built

    def truth(self, it: Interpreter) -> bool:
        return True

    def call(self, it: Interpreter, call: Call) -> Value:
        image = call.arg(0, "img", "pic", "tensor").current(it)
        if self.kind == "Lambda":
            return self.built.arg(0, "lambd").call(it, call)
        if isinstance(image, Tensor) and isinstance(image.at.node, ast.arg) and self.kind not in NEEDS_TENSOR:
            image = Unknown()  # a pipeline's parameter is often annotated as a tensor although it is given pictures
        it.emit(Transforming(self, image, call.at))
        if self.kind in ("ToTensor", "PILToTensor"):
            return _to_tensor(image, call.at, self.kind)
        if self.kind == "ToPILImage":
            return Picture(_planes(image), self.built.at)
        if isinstance(image, Picture) and self.kind not in NEEDS_TENSOR:
            return Picture(self._shape(image.shape), image.at)
        if not isinstance(image, Tensor):
            return _Sized(self._shape(image.shape if isinstance(image, _Sized) else Shape.of_rank(3)))
        is_cast = self.kind == "ConvertImageDtype"
        dtype = dtypes.named(self.built.arg(0, "dtype")) if is_cast else image.facts.dtype
        facts = unknown_facts().but(device=image.facts.device, dtype=dtype, shape=self._shape(image.shape))
        facts.dtype_at = self.built.at if is_cast else image.facts.dtype_at
        return Tensor(facts, call.at)

    def _shape(self, shape: Shape) -> Shape:
        shape = shape.with_last(3)
        if len(shape.dims) < 2:
            return Shape.unknown(True)
        *leading, height, width = shape.dims
        if self.kind == "Grayscale" and leading:
            leading[-1] = size_of(self.built.arg(0, "num_output_channels", default=Const(1))) or fresh()
        if self.kind in _SIZED:
            height, width = self._extent(height, width)
        elif self.kind not in _KEEPS_SIZE:
            height, width = fresh(), fresh()
        return shape.replacing([*leading, height, width])

    def _extent(self, height: Size, width: Size) -> tuple[Size, Size]:
        size = self.built.arg(0, "size")
        given = size.items.values if isinstance(size, Ordered) and size.items.exact else (size,)
        sides = [side for value in given if isinstance(side := constant(value), int)]
        if len(sides) != len(given) or len(sides) not in (1, 2):
            return fresh(), fresh()
        if len(sides) == 2 or self.kind != "Resize":
            return sides[0], sides[-1]
        return (sides[0], sides[0]) if height == width else (fresh(), fresh())  # one number is the shorter side


class Pipeline(Value):
    """A `Compose`. Unknown code is taken not to change its steps."""

    def __init__(self, steps: Items, at: Place) -> None:
        self.steps = steps
        self.at = at
        self._is_open = False

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        self._is_open = True  # `.transforms` may be appended to
        return Unknown()

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        self._is_open = True

    def truth(self, it: Interpreter) -> bool:
        return True

    def call(self, it: Interpreter, call: Call) -> Value:
        if self._is_open or not self.steps.exact:
            return Unknown()
        value = call.arg(0, "img")
        for step in self.steps.values:
            value = step.call(it, call.with_args(value))
        return value


def _planes(image: Value) -> Shape:
    """Channels, height and width."""
    if isinstance(image, Picture | _Sized) or (isinstance(image, Tensor) and image.shape.rank == 3):
        return image.shape
    if isinstance(image, Array | Tensor) and image.shape.rank == 2:
        return Shape((1, *image.shape.dims))
    if isinstance(image, Array) and image.shape.rank == 3:
        height, width, channels = image.shape.dims
        return Shape((channels, height, width))
    return Shape.of_rank(3)


def _to_tensor(image: Value, at: Place, kind: str = "ToTensor") -> Value:
    """Only bytes are scaled to floats. An array of another type keeps it."""
    dtype: str | None = "float32"
    dtype_at = at
    if kind == "PILToTensor":
        dtype = "uint8" if isinstance(image, Picture) and isinstance(image.shape.dims[0], int) else None
    elif isinstance(image, Array) and image.dtype != "uint8":
        dtype, dtype_at = image.dtype, image.dtype_at or at
    device = CPU.from_(Origin(How.HOST, at, kind))
    return Tensor(Facts(device, dtype, _planes(image), layout.UNKNOWN, Memory.new(), graph.NO_GRAD, dtype_at), at)


function(f"{PACKAGE}.functional.to_tensor")(lambda it, call: _to_tensor(call.arg(0, "pic"), call.at))


@function(f"{PACKAGE}.Compose", f"{PACKAGE}.transforms.Compose")
def _compose(it: Interpreter, call: Call) -> Value:
    steps = call.arg(0, "transforms").iterate(it, call.at)
    it.emit(Composed(call, steps.values, steps.exact))
    return Pipeline(steps, call.at)


def transform_model(api: str) -> Model | None:
    package, _, kind = api.rpartition(".")
    if package.removesuffix(".transforms") not in (PACKAGE, "torchvision"):
        return None
    is_known = kind in _SIZED or kind in _KEEPS_SIZE or _OTHERS.fullmatch(kind)
    return (lambda it, call: Transform(kind, call)) if is_known else None


def steps_of(transform: Value) -> Iterable[Value]:
    """The transform itself, or all that are composed in it."""
    if not isinstance(transform, Pipeline):
        return [transform]
    return [inner for step in transform.steps.values for inner in steps_of(step)]
