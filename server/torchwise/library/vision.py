"""torchvision's ready-made datasets and models."""

from __future__ import annotations

import re
from functools import partial

from torchwise.engine.calls import Call, Model
from torchwise.engine.classes import Instance, NativeClass
from torchwise.engine.containers import Tuple
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import NONE, Number
from torchwise.engine.sizes import fresh
from torchwise.engine.values import Unknown, Value, is_none
from torchwise.library.data import DATASET_CLASS
from torchwise.library.facts.device import Device, How
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.loading.pictures import Picture
from torchwise.library.loading.transforms import transform_model
from torchwise.library.methods import method
from torchwise.library.nn import members
from torchwise.library.nn.members import MODULE_CLASS
from torchwise.library.ops.factories import device_for
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor, unknown_facts, unknown_tensor

_DATASETS = {
    "MNIST": (1, 28), "FashionMNIST": (1, 28), "KMNIST": (1, 28), "CIFAR10": (3, 32), "CIFAR100": (3, 32),
    "SVHN": (3, 32), "ImageFolder": (3, None),
}  # fmt: skip
"""The channels of each dataset's images, and their height and width."""
_CLASSIFIERS = re.compile(
    r"torchvision\.models\.(?:resnet|vgg|alexnet|densenet|mobilenet|efficientnet|resnext|squeezenet|vit_|convnext)\w*"
)
NETWORK = "torchvision.models.Network"
ALL_WEIGHTS = "<weights>"
REGISTRY.classes[NETWORK] = NativeClass(NETWORK, MODULE_CLASS)


def _init_dataset(it: Interpreter, dataset: Instance, call: Call) -> Value:
    position = 2 if dataset.is_a("torchvision.datasets.ImageFolder") else 3
    transform = call.arg(position, "transform", default=NONE)
    is_plain = len(call.args) <= position + 1 and not call.kwargs.keys() & {"target_transform", "loader"}
    it.heap.write(dataset, "transform", transform if is_plain else Unknown())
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


for _name in _DATASETS:
    _api = f"torchvision.datasets.{_name}"
    REGISTRY.classes[_api] = NativeClass(_api, DATASET_CLASS)
    method("__init__", owner=_api)(_init_dataset)
    method("__getitem__", owner=_api)(partial(_labelled_image, kind=_name))
    method("__len__", "__getattr__", owner=_api)(lambda it, dataset, call: Unknown())


def opaque_network(it: Interpreter, call: Call, cls: str = NETWORK) -> Instance:
    """A model of which only the device is known. One tensor stands for all of its weights."""
    network = Instance(REGISTRY.classes[cls], call.at)
    network.hook(it, "__created__", call.at)
    weights = Tensor(
        unknown_facts().but(device=device_for(it, Call(call.at, []), "", how=How.WEIGHTS)), call.at, is_parameter=True
    )
    it.heap.write(network, ALL_WEIGHTS, weights)
    return network


def meet_weights(
    it: Interpreter, network: Instance, call: Call, given: Tensor | None, *, allows_scalars: bool
) -> Device:
    """The device of an opaque network's result."""
    operands = [Operand("input", given, call.source(given))] if given else []
    operands += [Operand("weight", tensor) for tensor in members.registered(network)]
    op = Op(it, "forward", network.cls.name, call, {}, layer=network, operands=operands)
    return meet(op, operands, allows_scalars)


@method("__getattr__", owner=NETWORK)
def _part(it: Interpreter, network: Instance, call: Call) -> Value:
    return Unknown()


@method("forward", owner=NETWORK)
def _classify(it: Interpreter, network: Instance, call: Call) -> Value:
    device = meet_weights(it, network, call, as_tensor(it, call.arg(1, "x")), allows_scalars=True)
    return unknown_tensor(call.at, device=device, shape=Shape.unknown(True))


@function("torchvision.utils.make_grid")
def _grid(it: Interpreter, call: Call) -> Value:
    images = as_tensor(it, call.arg(0, "tensor"), is_required=False)
    if images is None:
        return Unknown()
    return unknown_tensor(call.at, device=images.facts.device, shape=Shape.of_rank(3))


def _by_name(name: str) -> Model | None:
    return opaque_network if _CLASSIFIERS.fullmatch(name) else transform_model(name)


REGISTRY.packages["torchvision"] = _by_name
