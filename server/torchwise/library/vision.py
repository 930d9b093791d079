"""torchvision's ready-made datasets, transforms and models, as far as devices go."""

from __future__ import annotations

import re

from torchwise.engine.classes import Instance, NativeClass
from torchwise.engine.containers import Tuple
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sizes import fresh
from torchwise.engine.values import NONE, Builtin, Call, Model, Number, Unknown, Value, is_none
from torchwise.library.data import DATASET_CLASS
from torchwise.library.facts import graph, layout
from torchwise.library.facts.device import CPU, How, Origin
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.nn import members
from torchwise.library.nn.members import MODULE_CLASS
from torchwise.library.nn.module import method
from torchwise.library.ops.factories import device_for
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Facts, Tensor, unknown_facts

_DATASETS = ("MNIST", "FashionMNIST", "KMNIST", "CIFAR10", "CIFAR100", "SVHN", "ImageFolder")
_CLASSIFIERS = re.compile(
    r"torchvision\.models\.(?:resnet|vgg|alexnet|densenet|mobilenet|efficientnet|resnext|squeezenet|vit_|convnext)\w*"
)
_KEEPS_TENSORS = re.compile(
    r"torchvision\.transforms\.(?:Normalize|Resize|CenterCrop|Random(?!Apply|Choice|Order)\w+|ColorJitter|Pad|Grayscale)"
)
NETWORK = "torchvision.models.Network"
REGISTRY.classes[NETWORK] = NativeClass(NETWORK, MODULE_CLASS)


def _image(it: Interpreter, call: Call) -> Value:
    device = CPU.from_(Origin(How.HOST, call.at, "ToTensor"))
    return Tensor(
        Facts(device, "float32", Shape.of_rank(3), layout.UNKNOWN, Memory.new(), graph.NO_GRAD, call.at), call.at
    )


function("torchvision.transforms.functional.to_tensor")(_image)
function("torchvision.transforms.ToTensor")(lambda it, call: Builtin(_image))


@function("torchvision.transforms.Compose")
def _compose(it: Interpreter, call: Call) -> Value:
    steps = call.arg(0, "transforms").iterate(it, call.at)

    def run(it: Interpreter, call: Call) -> Value:
        value = call.arg(0)
        for step in steps.present():
            value = step.call(it, call.with_args(value))
        return value if steps.exact else Unknown()

    return Builtin(run)


def _transformed(it: Interpreter, call: Call) -> Value:
    image = call.arg(0)
    if not isinstance(image, Tensor):
        return Unknown()
    shape = Shape.unknown(True) if image.shape.rest else Shape.of_rank(len(image.shape.dims))
    return Tensor(unknown_facts().but(device=image.facts.device, dtype=image.facts.dtype, shape=shape), call.at)


def _init_dataset(it: Interpreter, dataset: Instance, call: Call) -> Value:
    is_plain = "target_transform" not in call.kwargs and len(call.args) <= 2
    it.heap.write(dataset, "transform", call.arg(None, "transform", default=NONE) if is_plain else Unknown())
    return NONE


def _labelled_image(it: Interpreter, dataset: Instance, call: Call) -> Value:
    transform = dataset.attribute(it, "transform", call.at)
    if isinstance(transform, Unknown) or is_none(transform):
        return Unknown()
    return Tuple((transform.call(it, Call(call.at, [Unknown()])), Number(fresh(least=0))))


for _name in _DATASETS:
    _api = f"torchvision.datasets.{_name}"
    REGISTRY.classes[_api] = NativeClass(_api, DATASET_CLASS)
    method("__init__", owner=_api)(_init_dataset)
    method("__getitem__", owner=_api)(_labelled_image)


def _network(it: Interpreter, call: Call) -> Value:
    network = Instance(REGISTRY.classes[NETWORK], call.at)
    network.hook(it, "__created__", call.at)
    weights = Tensor(
        unknown_facts().but(device=device_for(it, Call(call.at, []), "", how=How.WEIGHTS)), call.at, is_parameter=True
    )
    it.heap.write(network, "<weights>", weights)
    return network


@method("__getattr__", owner=NETWORK)
def _part(it: Interpreter, network: Instance, call: Call) -> Value:
    return Unknown()


@method("forward", owner=NETWORK)
def _classify(it: Interpreter, network: Instance, call: Call) -> Value:
    images = as_tensor(it, call.arg(1, "x"))
    operands = [Operand("input", images, call.source(images))] if images else []
    operands += [Operand("weight", weight) for weight in members.parameters(network)]
    op = Op(it, "forward", NETWORK, call, {}, layer=network, operands=operands)
    return Tensor(
        unknown_facts().but(device=meet(op, operands, allows_scalars=True), shape=Shape.unknown(True)), call.at
    )


def _by_name(name: str) -> Model | None:
    if _KEEPS_TENSORS.fullmatch(name):
        return lambda it, call: Builtin(_transformed)
    return _network if _CLASSIFIERS.fullmatch(name) else None


REGISTRY.packages["torchvision"] = _by_name
