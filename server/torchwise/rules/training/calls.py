"""Puts calls on the timeline. They are recognised on arguments of unknown type too."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.conditions import condition_of
from torchwise.engine.entries import FUNCTION_BUDGET, SCRIPT_BUDGET
from torchwise.engine.events import Called
from torchwise.engine.functions import Function, Partial
from torchwise.engine.heap import Path, entries, flipped
from torchwise.engine.instances import Instance
from torchwise.engine.modules import External
from torchwise.engine.scalars import TRUE
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Unknown, Value, is_none, leaves
from torchwise.library import process
from torchwise.library.nn import members
from torchwise.library.nn.stack import module_calls
from torchwise.library.optim import HELD, HOLDS_MORE, OPTIMIZER, SCALER
from torchwise.library.tensor import Tensor
from torchwise.library.training.schedulers import SCHEDULER
from torchwise.project import reads
from torchwise.rules import syntax
from torchwise.rules.rule import Judge
from torchwise.rules.training.layers import functional_dropouts
from torchwise.rules.training.timeline import Act, Kind, record, timeline_of

_MOVES = frozenset({"to", "cuda", "cpu", "float", "half"})
_FILLS_NO_GRADIENT = re.compile(
    r".*(?:\.(?:bias|weight)(?:\.data)?|(?:\.new|Tensor|empty\w*|\.resize_\w*)\(.*\))\.zero_\(\)"
)
_GETS_GRADIENT = r"""[.'"]_?grads?\b"""
_HARMLESS = _MOVES | {"parameters", "named_parameters", "state_dict", "modules", "get_last_lr", "get", "format"}


def _is_a(value: Value | None, native: str) -> bool:
    return isinstance(value, Instance) and value.is_a(native)


def _sides(value: Value, conditions: Path) -> Iterator[tuple[Value, Path]]:
    if isinstance(value, Choice):
        yield from _sides(value.then, {**conditions, **dict([value.guard])})
        yield from _sides(value.otherwise, {**conditions, **dict([flipped(value.guard)])})
    elif not is_none(value):
        yield value, conditions


def _subject(value: Value | None) -> Value | None:
    """An argument is still itself after `.to(device)`, and inside its parallel wrapper."""
    while isinstance(value, Symbolic) and value.parent is not None:
        is_moved = value.step == "()" and syntax.last_name(value.at) in _MOVES
        if not is_moved and value.step != ".module":
            break
        value = value.parent
    return value if isinstance(value, Instance | Symbolic) else None


def _receiver(callee: Value) -> Value | None:
    if isinstance(callee, Partial):
        return _subject(callee.args[0]) if callee.args else None
    return _subject(callee.parent if isinstance(callee, Symbolic) else getattr(callee, "receiver", None))


def note_act(judge: Judge, kind: Kind, subject: Value | None, call: Call, conditions: Path | None = None) -> Act:
    act = record(judge, kind, subject, call, conditions)
    if isinstance(subject, Instance) and subject.is_a(OPTIMIZER):
        act.tensors, act.is_whole = frozenset(entries(subject, HELD)), HOLDS_MORE not in subject.fields
    elif isinstance(subject, Instance) and members.is_module(subject) and kind is Kind.CLEAR:
        act.tensors, act.is_whole = frozenset(members.parameters(subject)), members.is_whole(subject)
    return act


def _is_scaler(judge: Judge, value: Value | None) -> bool:
    if isinstance(value, Symbolic):
        return any(act.scaler is value for act in timeline_of(judge).of(Kind.BACKWARD))
    return _is_a(value, SCALER)


def _step(judge: Judge, receiver: Value | None, call: Call, conditions: Path) -> None:
    if _is_scaler(judge, receiver):
        for optimizer, inner in _sides(call.arg(0, "optimizer"), conditions):
            note_act(judge, Kind.STEP, _subject(optimizer), call, inner).scaler = receiver
    elif _is_a(receiver, SCHEDULER):
        note_act(judge, Kind.SCHEDULE, receiver, call, conditions)
    elif _is_a(receiver, OPTIMIZER) or not call.values():
        note_act(judge, Kind.STEP, receiver, call, conditions)
    else:
        note_act(judge, Kind.STEP, None, call, conditions)


def _unscale(judge: Judge, receiver: Value | None, call: Call, conditions: Path) -> None:
    for optimizer, inner in _sides(call.arg(0, "optimizer"), conditions):
        note_act(judge, Kind.UNSCALE, _subject(optimizer), call, inner).scaler = receiver


def _train(judge: Judge, receiver: Value | None, call: Call, conditions: Path) -> None:
    is_off = condition_of(judge.it, call.arg(0, "mode", default=TRUE)).truth is False
    note_act(judge, Kind.EVAL if is_off else Kind.TRAIN, receiver, call, conditions)


def _other_backward(judge: Judge, receiver: Value | None, call: Call, conditions: Path) -> None:
    """One that is not known to be a tensor's."""
    known = timeline_of(judge).of(Kind.BACKWARD)
    if not known or known[-1].at is not call.at:
        record_backward(judge, call)


def _zero(judge: Judge, receiver: Value | None, call: Call, conditions: Path) -> None:
    """It may clear any gradient, unless it fills a weight or a new tensor, or no running code reads one."""
    it, code = judge.it, call.at.code
    paths = dict.fromkeys(frame.file.path for frame in it.frames)
    may_hold_one = any(it.reads.ask(reads.file_matches, path, _GETS_GRADIENT) for path in paths)
    if "grad" in code or (may_hold_one and not _FILLS_NO_GRADIENT.fullmatch(code)):
        note_act(judge, Kind.CLEAR, None, call, conditions)


Recorder = Callable[[Judge, Value | None, Call, Path], object]


def _plainly(kind: Kind) -> Recorder:
    return lambda judge, receiver, call, conditions: note_act(judge, kind, receiver, call, conditions)


def _scalers(kind: Kind) -> Recorder:
    def recorder(judge: Judge, receiver: Value | None, call: Call, conditions: Path) -> None:
        if _is_scaler(judge, receiver) or (kind is Kind.SCALE and isinstance(receiver, Symbolic)):
            note_act(judge, kind, receiver, call, conditions)

    return recorder


RECORDERS: dict[str, Recorder] = {
    "step": _step,
    "backward": _other_backward,
    "zero_grad": _plainly(Kind.CLEAR),
    "zero_": _zero,
    "_foreach_zero_": _zero,
    "scale": _scalers(Kind.SCALE),
    "update": _scalers(Kind.UPDATE),
    "unscale_": _unscale,
    "train": _train,
    "eval": _plainly(Kind.EVAL),
    "load_state_dict": _plainly(Kind.LOAD),
}
CLIPS = frozenset(f"torch.nn.utils.{name}" for name in ("clip_grad_norm_", "clip_grad_norm", "clip_grad_value_"))


def record_call(event: Called, judge: Judge) -> None:
    callee, call = event.callee, event.call
    if module_calls(judge.it):
        if (callee.api or "").startswith("torch.nn.functional.dropout") and ".training" in call.at.text:
            functional_dropouts(judge).add(module_calls(judge.it)[-1][0])
        return
    name = syntax.last_name(call.at)
    if callee.api in CLIPS:
        clip = record(judge, Kind.CLIP, None, call)
        given = leaves(call.arg(0, "parameters"))
        clip.tensors = frozenset(leaf for leaf in given if isinstance(leaf, Tensor))
        clip.is_whole = all(isinstance(leaf, Tensor) for leaf in given)
    elif name in RECORDERS and isinstance(getattr(call.at.node, "func", None), ast.Attribute):
        for side, conditions in _sides(callee, {}):
            receiver = _receiver(side)
            is_followed = isinstance(side, Partial | Function | Instance)
            if not is_followed or _is_a(receiver, OPTIMIZER):
                RECORDERS[name](judge, receiver, call, conditions)
            else:
                _note_if_skipped(judge, call)
    elif timeline_of(judge).acts and not isinstance(callee, Builtin):
        _other_call(judge, callee, call, name)


def _note_if_skipped(judge: Judge, call: Call) -> None:
    """Once the budget is spent, the user's own functions are not followed."""
    if judge.it.steps > (FUNCTION_BUDGET if judge.it.entry else SCRIPT_BUDGET):
        record(judge, Kind.UNSEEN, None, call)


def _other_call(judge: Judge, callee: Value, call: Call, name: str) -> None:
    if isinstance(callee, Function | Partial):
        _note_if_skipped(judge, call)
        return
    if isinstance(callee, Symbolic):
        timeline, module = timeline_of(judge), _subject(callee)
        if any(act.subject is module for act in (*timeline.of(Kind.TRAIN), *timeline.of(Kind.EVAL))):
            record(judge, Kind.RUN, module, call).has_grad = process.grad_mode(judge.it)
            return
        if name in _HARMLESS:
            return
        if callee.step.startswith(".") and _is_argument(callee.parent):
            record(judge, Kind.UNSEEN, _subject(callee.parent), call)
    is_foreign = isinstance(callee, External) and judge.it.registry.model(callee.name) is None
    if is_foreign or isinstance(callee, Symbolic) or type(callee) is Unknown:
        for value in call.values():
            given = value.stand_in if isinstance(value, Instance) else value
            if _is_argument(given):
                record(judge, Kind.UNSEEN, _subject(given), call)


def _is_argument(value: Value | None) -> bool:
    """An argument of the entry point, or an attribute of one."""
    value = _subject(value)
    if not isinstance(value, Symbolic):
        return False
    return value.parent is None or (value.step.startswith(".") and _is_argument(value.parent))


def record_backward(judge: Judge, call: Call) -> Act:
    act = record(judge, Kind.BACKWARD, None, call)
    earlier = timeline_of(judge).previous(act, Kind.SCALE, Kind.BACKWARD)
    if earlier is not None and earlier.kind is Kind.SCALE and earlier.turns == act.turns:
        act.scaler = earlier.subject
    return act
