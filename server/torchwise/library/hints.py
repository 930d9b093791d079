"""What is known of a symbolic value before anything proves it a tensor, and the proof itself."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import NamedTuple

from torchwise.engine.calls import Call
from torchwise.engine.functions import parameters
from torchwise.engine.heap import Learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import Plain
from torchwise.engine.symbolic import PROVEN, Symbolic
from torchwise.engine.values import Choice, Unknown, Value, is_none
from torchwise.library.events import MoveDiscarded
from torchwise.library.facts import device as devices
from torchwise.library.facts import graph, layout
from torchwise.library.facts.device import Device, How, Origin
from torchwise.library.facts.graph import Grad, Node
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.registry import function
from torchwise.library.tensor import Facts, Tensor

WEIGHT = "weight"
"""Marks the storage of a parameter whose module we cannot see."""
_PARTS = ("unpack", "[]")
_SETTINGS = frozenset({"args", "cfg", "config", "hparams", "opt", "options", "opts"})
"""What an argument of such a name holds is on no device."""
_RESULTS = re.compile(r"(?:out(?:put)?|pred(?:iction)?|result)s?")
"""An argument of such a name comes from a model, and not from a loader."""
_OUTPUTS = (".loss", ".logits", ".last_hidden_state", ".pooler_output")


class Hint(NamedTuple):
    device: Device = devices.UNKNOWN
    """Where it is, should it be a tensor."""
    is_array: bool = False
    """It is used as only tensors and arrays are."""
    holds_arrays: bool = False
    is_plain: bool = False
    """Its default or annotation says that it is no tensor."""
    is_activation: bool = False
    """It is the input of a module's `forward`."""
    was_tensor: bool = False
    """It is an attribute that `__init__` made a tensor."""
    was_plain: bool = False
    """It is an attribute that `__init__` made a number or the like."""
    tracked: str = ""
    """`input` or `weights`, if an unknown layer computed it from those and they may require grad."""
    is_mask: bool = False
    """It is the result of a comparison."""
    batch_levels: int = 0
    """2 for a batch, and 1 for a field of one. Should they be tensors, they have dimensions."""
    is_collated: bool = False
    """A loader's default collation made it, so it is no number."""
    is_moved: bool = False
    """It is what a move, a cast or `clone` returned, so it is no number either, though its members may be."""
    is_weight: bool = False
    """It is a parameter of a module that we cannot see, or holds some."""


def hint(it: Interpreter, value: Symbolic) -> Hint:
    found: Hint = it.memo.get((value, "hint")) or _inherited(it, value)
    return found._replace(device=devices.UNKNOWN) if "moved" in value.fields else found


def is_plain(it: Interpreter, value: Value) -> bool:
    """Whether it is a number, a string or the like, or an argument whose default or annotation is one."""
    return isinstance(value, Plain) or (isinstance(value, Symbolic) and hint(it, value).is_plain)


def set_hint(it: Interpreter, value: Symbolic, new: Hint) -> Symbolic:
    it.memo[value, "hint"] = new
    return value


def note_loaded(it: Interpreter, moved: Symbolic) -> None:
    """A function that sends one part of a batch to a device expects to be given all of its parts on the CPU."""
    part = moved
    while part.step == "()" and part.parent and part.parent.parent and part.parent.step.startswith("."):
        part = part.parent.parent  # `images.float().to(device)`
    batch = part.parent
    if batch is None or part.step not in _PARTS or _RESULTS.fullmatch(batch.root.label):
        return
    index = getattr(part.at.node, "slice", None)
    if isinstance(index, ast.Slice) or (index and batch.step.startswith(".") and not isinstance(index, ast.Constant)):
        return  # rows of a tensor, which may be anywhere
    if not hint(it, batch).is_array and is_callers(batch) and not _is_optional(it, batch):
        it.memo[batch, "loaded"] = Device("cpu", origin=Origin(How.BATCH, batch.at))


def _is_optional(it: Interpreter, value: Symbolic) -> bool:
    """What the running function can do without is a cache or a state, and not its batch."""
    frame = it.frame
    spec = parameters(frame.function.node.args) if frame.function else ()
    return any(default is not None and frame.scope.fields.get(name.arg) is value for name, default in spec)


def _inherited(it: Interpreter, value: Symbolic) -> Hint:
    if value.parent is None:
        return Hint()
    if value.step in _PARTS and (loaded := it.memo.get((value.parent, "loaded"))):
        return Hint(loaded, batch_levels=1)
    outer = hint(it, value.parent)
    if value.step in _OUTPUTS and outer.tracked == "weights":
        return Hint(outer.device, is_array=True, tracked="weights")
    if value.step.startswith(".") and value.parent.label in _SETTINGS and value.step != ".device":
        return Hint()
    if value.step in (".weight", ".bias") and value.parent.label != "self":
        return Hint(outer.device, is_weight=True)
    if value.step.startswith("."):
        return Hint(outer.device, value.step == ".grad" or (outer.is_array and value.step in (".T", ".data", ".mT")))
    if value.step in _PARTS and outer.batch_levels > 1 and not outer.is_array:
        return Hint(outer.device, batch_levels=1, is_collated=outer.is_collated)
    # The parts of what a loop draws from an argument are most likely a loader's batch, which is on the CPU.
    is_batch = value.parent.step == "iter" and not outer.is_array and not _is_past_loading(it, value.parent, outer)
    return Hint(
        devices.UNKNOWN if is_batch else outer.device,
        outer.is_array or outer.holds_arrays,
        is_plain=outer.is_plain,
        tracked=outer.tracked if _is_output(it, value, value.parent, outer) else "",
        is_weight=outer.is_weight and value.step in ("iter", "unpack"),
    )


def _is_output(it: Interpreter, part: Symbolic, result: Symbolic, known: Hint) -> bool:
    """A whole model may return labels or masks after its output."""
    if part.step == "[]":
        return known.tracked == "weights" and getattr(getattr(part.at.node, "slice", None), "value", None) == 0
    return part.step == "unpack" and (known.tracked != "weights" or part is result.unpack(it, 1, part.at)[0])


def _is_past_loading(it: Interpreter, item: Symbolic, known: Hint) -> bool:
    method = item.parent and item.parent.parent
    if method is not None and method.step in (".items", ".values"):
        return True
    return known.device.how is How.WEIGHTS or getattr(it.entry, "name", "") == "forward"


def stand_in(it: Interpreter, value: Symbolic) -> Tensor:
    """The tensor that a symbolic value is, should it be one."""
    return it.remember((value, "tensor"), lambda: _new_stand_in(it, value))


def _new_stand_in(it: Interpreter, value: Symbolic) -> Tensor:
    known = hint(it, value)
    is_given = _is_as_given(it, value)
    tracked = "input" if known.is_activation else known.tracked
    grad = Grad(True, Node("either", value.at), value.at, assumed=tracked) if tracked else graph.UNKNOWN
    memory = Memory.new(value if is_callers(value) else None)
    dtype, order = "bool" if known.is_mask else None, layout.CONTIGUOUS if is_given else layout.UNKNOWN
    facts = Facts(known.device, dtype, Shape.unknown(known.batch_levels > 0), order, memory, grad)
    tensor = Tensor(facts, value.at)
    tensor.born = memory.storages[0][0].born = value.born
    if known.is_weight and not known.is_moved:  # a move or a cast may have copied it
        it.memo[memory.storages[0][0], WEIGHT] = value
    return tensor


def _is_as_given(it: Interpreter, value: Symbolic) -> bool:
    """An argument, an unseen function's result and their items are taken to be contiguous."""
    if value.parent is None:
        return True
    if value.step == "()":
        return not hint(it, value.parent).is_array
    return value.step in _PARTS and (value, "made from") not in it.memo and _is_as_given(it, value.parent)


def is_callers(value: Symbolic) -> bool:
    """Whether it is an argument or a part of one, rather than something computed."""
    return value.parent is None or (value.step not in ("()", "op") and is_callers(value.parent))


def prove(it: Interpreter, value: Symbolic) -> Tensor:
    tensor = stand_in(it, value)
    it.heap.write(value, PROVEN, Learned(tensor))
    if "moved" in value.fields:
        it.emit(MoveDiscarded(*value.fields["moved"].entries[-1]))
        tensor.change(it, device=devices.UNKNOWN)
    return tensor


def made_from(it: Interpreter, result: Symbolic, source: Symbolic, step: Callable[[Tensor], Value]) -> None:
    """Note a step that NumPy and torch spell alike, to take again should its result prove to be a tensor."""
    it.memo[result, "made from"] = source, step


def prove_with_source(it: Interpreter, value: Symbolic) -> Tensor:
    """What a tensor was sliced or reshaped from is one too, and it has the shape and strides that come of that."""
    source, step = it.memo.get((value, "made from"), (None, None))
    if source is not None and (value, "tensor") not in it.memo and not hint(it, source).is_plain:
        whole = source.current(it)
        whole = prove_with_source(it, whole) if isinstance(whole, Symbolic) else whole
        if isinstance(result := it.quietly(lambda: step(whole)), Tensor):
            it.memo[value, "tensor"] = result
    return prove(it, value)


def as_tensor(it: Interpreter, value: Value | None, is_required: bool = True) -> Tensor | None:
    """The value as a tensor. Where torch requires one, passing a symbolic value is the proof."""
    value = value and value.current(it)
    if isinstance(value, Symbolic):
        known = hint(it, value)
        if known.is_plain or not (is_required or known.is_array or known.is_collated):
            return None
        return prove_with_source(it, value) if is_required else prove(it, value)
    if isinstance(value, Choice):
        sides = [as_tensor(it, side, is_required) for side in (value.then, value.otherwise) if not is_none(side)]
        if len(sides) == 2 and sides[0] and sides[1]:
            facts = sides[0].facts.join(it, sides[1].facts, value.guard)
            return Tensor(facts, sides[0].at)
        return sides[0] if len(sides) == 1 else None
    return value if isinstance(value, Tensor) else None


@function("torch.Tensor.__stand_in__")
def _for_merging(it: Interpreter, call: Call) -> Value:
    value = call.args[0]
    return stand_in(it, value) if isinstance(value, Symbolic) and not hint(it, value).is_plain else Unknown()
