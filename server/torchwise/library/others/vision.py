"""torchvision's ready-made datasets, and the rest of its names."""

from __future__ import annotations

import ast
import re
from functools import partial

from torchwise.engine.calls import Call, Model
from torchwise.engine.classes import NativeClass
from torchwise.engine.heap import Learned, learned
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, TRUE, Const, Number, Plain, constant
from torchwise.engine.sequences import Tuple
from torchwise.engine.sizes import fresh
from torchwise.engine.values import Unknown, Value, is_none
from torchwise.library.data import DATASET_CLASS
from torchwise.library.facts import graph
from torchwise.library.facts.device import CPU, How, Origin
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.loading.pictures import Picture
from torchwise.library.loading.transforms import PACKAGE as TRANSFORMS
from torchwise.library.loading.transforms import steps_of, transform_model
from torchwise.library.methods import method
from torchwise.library.ops.apply import combine
from torchwise.library.others.classifiers import classifier_model
from torchwise.library.others.detectors import detector_model
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor, unknown_tensor
from torchwise.library.unseen.results import result_of_library

_DATASETS = {
    "MNIST": (1, 28), "FashionMNIST": (1, 28), "KMNIST": (1, 28), "CIFAR10": (3, 32), "CIFAR100": (3, 32),
    "SVHN": (3, 32), "STL10": (3, 96), "ImageFolder": (3, None), "Flowers102": (3, None), "Food101": (3, None),
}  # fmt: skip
"""The channels of each dataset's images, and their height and width."""
_LENGTHS = {
    f"torchvision.datasets.{name}": (50_000 if "CIFAR" in name else 60_000, 10_000)
    for name in _DATASETS
    if "MNIST" in name or "CIFAR" in name
}
"""Of the parts for training and for testing."""
_LENGTH = ("length",)
_OVERLAPS = ("generalized", "complete", "distance")


def _init_dataset(it: Interpreter, dataset: Instance, call: Call) -> Value:
    position = 3 if any(_DATASETS.get(name.rpartition(".")[2], (0, 0))[1] for name in dataset.cls.natives) else 2
    transform = call.arg(position, "transform", default=NONE)
    is_plain = len(call.args) <= position + 1 and not call.kwargs.keys() & {"target_transform", "loader"}
    it.heap.write(dataset, "transform", transform if is_plain else Unknown())
    is_training = constant(call.arg(2, "train", default=TRUE))
    if dataset.cls.api in _LENGTHS and type(is_training) is bool:
        it.heap.write(dataset, _LENGTH, Learned(_LENGTHS[dataset.cls.api][not is_training]))
    return NONE


def _labelled_image(it: Interpreter, dataset: Instance, call: Call, kind: str) -> Value:
    transform = dataset.attribute(it, "transform", call.at)
    if isinstance(transform, Unknown):
        return Unknown()
    channels, side = _DATASETS[kind]
    image: Value = Picture(Shape((channels, side or fresh(least=1), side or fresh(least=1))), dataset.at)
    if not is_none(transform):
        image = transform.call(it, Call(call.at, [image]))
    return Tuple((image, Number(fresh(least=0))))


def _length(it: Interpreter, dataset: Instance, call: Call) -> Value:
    """Programs take a subset by assigning to `data`."""
    count = learned(dataset, _LENGTH)
    return Unknown() if count is None or "data" in dataset.fields or OPEN in dataset.fields else Const(count)


def _attribute(it: Interpreter, dataset: Instance, call: Call, kind: str) -> Value:
    if constant(call.arg(1)) != "data" or not kind.endswith("MNIST") or OPEN in dataset.fields:
        return Unknown()
    return _bytes(call.at, "data", Shape((fresh(least=1), 28, 28)))


def _bytes(at: Place, name: str, shape: Shape) -> Tensor:
    device = CPU.from_(Origin(How.HOST, at, name))
    return unknown_tensor(at, device=device, dtype="uint8", dtype_at=at, shape=shape, grad=graph.NO_GRAD)


for _name in _DATASETS:
    _api = f"torchvision.datasets.{_name}"
    REGISTRY.classes[_api] = NativeClass(_api, DATASET_CLASS)
    method("__init__", owner=_api)(_init_dataset)
    method("__getitem__", owner=_api)(partial(_labelled_image, kind=_name))
    method("__len__", owner=_api)(_length)
    method("__getattr__", owner=_api)(partial(_attribute, kind=_name))


@function("torchvision.utils.make_grid")
def _grid(it: Interpreter, call: Call) -> Value:
    images = as_tensor(it, call.arg(0, "tensor"), is_required=False)
    if images is None:
        return Unknown()
    channels = 3 if images.shape.rank == 4 and images.shape.dims[1] in (1, 3) else fresh(least=1)
    return unknown_tensor(call.at, device=images.facts.device, shape=Shape((channels, fresh(least=1), fresh(least=1))))


def _compare(name: str, parameters: tuple[str, str], it: Interpreter, call: Call) -> Value:
    result = combine(it, name, call, parameters)
    return Tensor(result.facts.but(shape=Shape.unknown()), call.at) if name.endswith("_loss") else result


for _name in ("box_iou", *(f"{kind}_box_iou{use}" for kind in _OVERLAPS for use in ("", "_loss"))):
    function(f"torchvision.ops.{_name}", f"torchvision.ops.boxes.{_name}")(
        partial(_compare, _name, ("boxes1", "boxes2"))
    )
function("torchvision.ops.sigmoid_focal_loss")(partial(_compare, "sigmoid_focal_loss", ("inputs", "targets")))


@function(*(f"{TRANSFORMS}.functional.{name}" for name in ("normalize", "resize", "crop", "center_crop", "hflip")))
def _transformed(it: Interpreter, call: Call) -> Value:
    image = call.arg(0, "img", "tensor").current(it)
    if not isinstance(image, Tensor) or isinstance(image.at.node, ast.arg):  # an annotation may stand for a picture
        return result_of_library(it, call)
    return unknown_tensor(call.at, device=image.facts.device, shape=Shape.unknown(has_dimensions=True))


def _other_dataset(it: Interpreter, call: Call) -> Value:
    """Its samples are on the CPU, unless a transform of the program's moves them."""
    steps = [step for value in call.values() for step in steps_of(value.current(it))]
    is_stock = all(isinstance(step, Plain | Foreign) or getattr(step, "kind", "Lambda") != "Lambda" for step in steps)
    return Foreign("torchvision") if is_stock and not call.partial else it.unknown_call(call)


def _by_name(name: str) -> Model | None:
    if re.fullmatch(r"torchvision\.datasets\.[A-Z]\w+", name) and not name.endswith("DatasetFolder"):
        return _other_dataset
    return classifier_model(name) or detector_model(name) or transform_model(name)


REGISTRY.packages["torchvision"] = _by_name
