"""OpenAI's CLIP and Sentence Transformers, whose models go to a GPU unasked if there is one."""

from __future__ import annotations

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.heap import Holder, Learned, learned
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import FALSE, TRUE, constant
from torchwise.engine.sequences import Tuple
from torchwise.engine.values import Unknown, Value
from torchwise.library import process
from torchwise.library.devices import AT_HAND, device_of
from torchwise.library.facts import graph
from torchwise.library.facts.device import Device, How, Origin
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.methods import method
from torchwise.library.nn.members import MODULE_CLASS
from torchwise.library.ops.factories import device_for
from torchwise.library.others.networks import ALL_WEIGHTS, doubt_when_opened, meet_weights, opaque_network, result_on
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import unknown_tensor

_CLIP = "clip.Model"
REGISTRY.classes[_CLIP] = NativeClass(_CLIP, MODULE_CLASS)
_PLACE = ("place",)


def _destination(it: Interpreter, call: Call, position: int | None) -> Device:
    given = call.get(position, "device")
    device = AT_HAND if given is None or given.is_none else device_of(it, given, call.source(given))
    return process.if_present(it, process.resolve(it, device).from_(Origin(How.PLACED, call.at)))


@function("clip.load", "clip.clip.load")
def _load_clip(it: Interpreter, call: Call) -> Value:
    if call.partial or constant(call.arg(2, "jit", default=FALSE)) is not False:
        return it.unknown_call(call)
    model = opaque_network(it, call, _CLIP)
    model.fields[ALL_WEIGHTS].change(it, device=_destination(it, call, 1))
    it.heap.write(model, "training", FALSE)
    it.heap.write(model, OPEN, TRUE)
    return Tuple((model, Unknown()))


@function("clip.tokenize", "clip.clip.tokenize")
def _tokenize(it: Interpreter, call: Call) -> Value:
    device = device_for(it, Call(call.at, []), "clip.tokenize", how=How.HOST)
    return unknown_tensor(call.at, device=device, shape=Shape.of_rank(2), grad=graph.NO_GRAD)


@method("encode_image", "encode_text", "forward", owner=_CLIP)
def _encode(it: Interpreter, model: Instance, call: Call) -> Value:
    inputs = [as_tensor(it, value) for value in call.without_receiver().values()] or [None]
    devices = [meet_weights(it, model, call, given) for given in inputs]
    return result_on(it, model, call.at, devices[0])


doubt_when_opened(_CLIP, {"dtype", "context_length"})


class _SentenceModel(Unknown, Holder):
    """It moves its inputs itself. Any other use of it may move it."""

    def __init__(self, device: Device) -> None:
        Holder.__init__(self)
        self.fields[_PLACE] = Learned(device)

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name == "encode":
            return Builtin(self._encode)
        self.forget(it)
        return Unknown()

    def forget(self, it: Interpreter) -> tuple[()]:
        it.heap.write(self, _PLACE, None)
        return ()

    def _encode(self, it: Interpreter, call: Call) -> Value:
        device = learned(self, _PLACE)
        is_plain = not call.partial and call.kwargs.keys().isdisjoint({"device", "pool", "precision", "output_value"})
        if device is None or not is_plain or constant(call.kwargs.get("convert_to_tensor")) is not True:
            return Unknown()
        return unknown_tensor(call.at, device=device, shape=Shape.unknown(has_dimensions=True))


@function("sentence_transformers.SentenceTransformer")
def _load_sentence_model(it: Interpreter, call: Call) -> Value:
    it.forget(*call.values())
    is_plain = not call.partial and len(call.args) <= 1 and call.kwargs.keys().isdisjoint({"backend", "model_kwargs"})
    return _SentenceModel(_destination(it, call, None)) if is_plain else Unknown()
