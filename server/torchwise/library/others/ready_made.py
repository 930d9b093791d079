"""Modules of timm, segmentation_models.pytorch, torchaudio and TorchMetrics, as far as their devices go."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import TRUE, constant
from torchwise.engine.values import Unknown, Value
from torchwise.library.facts import graph
from torchwise.library.facts.device import UNKNOWN, How
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.methods import method
from torchwise.library.nn.members import MODULE_CLASS, Stored
from torchwise.library.ops.apply import combine
from torchwise.library.ops.factories import device_for
from torchwise.library.others.networks import ALL_WEIGHTS, doubt_when_opened, meet_weights, opaque_network, result_on
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor, unknown_tensor

MODEL, WITH_BUFFERS, _METRIC = "ready_made.Model", "ready_made.Transform", "ready_made.Metric"
_SEGMENTERS = ("Unet", "UnetPlusPlus", "FPN", "PSPNet", "DeepLabV3", "DeepLabV3Plus", "Linknet", "MAnet", "PAN")
_AUDIO = (
    "Spectrogram", "MelSpectrogram", "MFCC", "LFCC", "MelScale", "InverseMelScale", "GriffinLim", "SpectralCentroid",
)  # fmt: skip
_COUNTING = ("Accuracy", "F1Score", "Precision", "Recall", "ConfusionMatrix", "JaccardIndex", "Specificity")
_TASKS = ("", "classification.", "classification.Binary", "classification.Multiclass", "classification.Multilabel")
_METRICS = (
    *(f"torchmetrics.{task}{name}" for task in _TASKS for name in _COUNTING),
    *(f"torchmetrics.{package}Mean{name}Error" for package in ("", "regression.") for name in ("Squared", "Absolute")),
)
"""These keep running totals. Those that keep lists of their inputs work on any device."""
_HARMLESS = frozenset({"compute", "reset", "default_cfg", "pretrained_cfg", "num_features"})

for _api in (MODEL, WITH_BUFFERS):
    REGISTRY.classes[_api] = NativeClass(_api, MODULE_CLASS)
REGISTRY.classes[_METRIC] = NativeClass(_METRIC, REGISTRY.classes[WITH_BUFFERS])


def _build(it: Interpreter, call: Call, cls: str) -> Instance:
    it.forget(*call.values())
    module = opaque_network(it, call, cls)
    it.heap.write(module, OPEN, TRUE)
    return module


@function("timm.create_model", "timm.models.create_model", *(f"segmentation_models_pytorch.{n}" for n in _SEGMENTERS))
def _model(it: Interpreter, call: Call) -> Value:
    return it.unknown_call(call) if call.partial or "device" in call.kwargs else _build(it, call, MODEL)


def _transform(it: Interpreter, call: Call, cls: str = WITH_BUFFERS) -> Value:
    """A window that a function of the caller's makes may be anywhere."""
    if call.partial or not call.kwargs.keys().isdisjoint({"window_fn", "wkwargs", "melkwargs", "speckwargs"}):
        return it.unknown_call(call)
    module = _build(it, call, cls)
    it.heap.write(module, ALL_WEIGHTS, Tensor(module.fields[ALL_WEIGHTS].facts.but(grad=graph.UNKNOWN), call.at))
    it.heap.write(module, ("stored", ALL_WEIGHTS), Stored(call.at, is_buffer=True))
    return module


function(*(f"torchaudio.transforms.{name}" for name in _AUDIO))(_transform)


@function("torchaudio.transforms.Resample")
def _resampler(it: Interpreter, call: Call) -> Value:
    """Between equal rates it does nothing."""
    old, new = (constant(call.get(position, name)) for position, name in enumerate(("orig_freq", "new_freq")))
    is_idle = not call.values() or (old is not None and old == new)
    return it.unknown_call(call) if is_idle else _transform(it, call)


@function(*_METRICS)
def _metric(it: Interpreter, call: Call) -> Value:
    return it.unknown_call(call) if "multidim_average" in call.kwargs else _transform(it, call, _METRIC)


@function(*(f"torchaudio.functional.{name}" for name in ("create_dct", "melscale_fbanks", "linear_fbanks")))
def _filters(it: Interpreter, call: Call) -> Value:
    device = device_for(it, Call(call.at, []), "torchaudio.functional", how=How.HOST)
    return unknown_tensor(call.at, device=device, shape=Shape.of_rank(2), grad=graph.NO_GRAD)


def _forward(it: Interpreter, module: Instance, call: Call) -> Value:
    first = as_tensor(it, call.get(1, "x", "waveform"))
    return result_on(it, module, call.at, meet_weights(it, module, call, first))


@method("forward", "update", owner=_METRIC)
def _score(it: Interpreter, metric: Instance, call: Call) -> Value:
    """Totals on a GPU often take sums from the CPU, as those have no dimensions."""
    scores = combine(it, "update", call.without_receiver(), ("preds", "target"))
    given = as_tensor(it, call.get(1, "preds"))
    if given is None or given.facts.device.is_cpu or scores.facts.device is UNKNOWN:
        return Unknown()
    return result_on(it, metric, call.at, meet_weights(it, metric, call, given))


for _api in (MODEL, WITH_BUFFERS):
    method("forward", owner=_api)(_forward)
    doubt_when_opened(_api, _HARMLESS)
