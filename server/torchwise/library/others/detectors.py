"""torchvision's detection models, which give losses in training mode and detections otherwise."""

from __future__ import annotations

import re
from functools import partial

from torchwise.engine.calls import Call, Model
from torchwise.engine.classes import NativeClass
from torchwise.engine.dicts import Dict
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sequences import List, Ordered
from torchwise.engine.sizes import fresh
from torchwise.engine.values import Items, Value
from torchwise.library import autograd
from torchwise.library.facts import graph
from torchwise.library.facts.device import Device
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.methods import method
from torchwise.library.nn.members import MODULE_CLASS
from torchwise.library.others.networks import (
    ALL_WEIGHTS,
    doubt_when_opened,
    is_training,
    meet_weights,
    opaque_network,
    result_on,
)
from torchwise.library.registry import REGISTRY
from torchwise.library.tensor import Tensor, unknown_tensor

DETECTOR = "torchvision.models.Detector"
REGISTRY.classes[DETECTOR] = NativeClass(DETECTOR, MODULE_CLASS)
_NAMES = re.compile(
    r"torchvision\.models\.detection\.(?:\w+\.)?(?:(?:faster|mask|keypoint)rcnn|retinanet|fcos|ssd\w*\d)_[a-z]\w+\d\w*"
)


def detector_model(api: str) -> Model | None:
    return partial(opaque_network, cls=DETECTOR) if _NAMES.fullmatch(api) else None


doubt_when_opened(DETECTOR)


def _first_image(it: Interpreter, images: Value) -> Tensor | None:
    first = next(iter(images.items.present()), None) if isinstance(images, Ordered) else images
    return as_tensor(it, first, is_required=False)


def _detections(it: Interpreter, detector: Instance, call: Call, device: Device) -> Value:
    weights, count = detector.fields[ALL_WEIGHTS], fresh(least=0, may_be_one=True)
    grad = autograd.derived(it, "detect", call.at, [weights.grad], has_unknown=True)
    found: dict[str, Value] = {
        "boxes": unknown_tensor(call.at, device=device, shape=Shape((count, 4)), grad=grad),
        "scores": unknown_tensor(call.at, device=device, shape=Shape((count,)), grad=grad),
        "labels": unknown_tensor(call.at, device=device, shape=Shape((count,)), dtype="int64", grad=graph.NO_GRAD),
    }
    return Dict.of(found, call.at, partial=True)


@method("forward", owner=DETECTOR)
def _detect(it: Interpreter, detector: Instance, call: Call) -> Value:
    device = meet_weights(it, detector, call, _first_image(it, call.arg(1, "images").current(it)))
    if is_training(detector) is not False or not isinstance(detector.fields[ALL_WEIGHTS], Tensor):
        return result_on(it, detector, call.at, device)
    samples = tuple(_detections(it, detector, call, device) for _ in range(2))
    return List(Items(samples, exact=False, uniform=True), call.at)
