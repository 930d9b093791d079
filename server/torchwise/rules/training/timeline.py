"""What a run did to gradients, optimizers and modes, in order.

Both arms of a branch are on the timeline, each act with the conditions under which it happens. An act that may have
mended things silences a rule, so conditions that the engine cannot relate to each other raise no alarm.
"""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from torchwise.engine.calls import Call
from torchwise.engine.functions import Frame
from torchwise.engine.heap import Path, contradict, implies, now
from torchwise.engine.instances import Instance
from torchwise.engine.loops import Loop
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name
from torchwise.rules import syntax
from torchwise.rules.rule import Judge


class Kind(Enum):
    HOLD = auto()
    """An optimizer is given tensors."""
    BACKWARD = auto()
    CLEAR = auto()
    CLIP = auto()
    READ = auto()
    """A gradient is read."""
    STEP = auto()
    SCALE = auto()
    UNSCALE = auto()
    UPDATE = auto()
    """A scaler's `update()`."""
    SCHEDULE = auto()
    TRAIN = auto()
    """A module is put in training mode, or in a mode that is not known."""
    EVAL = auto()
    LOAD = auto()
    RUN = auto()
    UNSEEN = auto()
    """Code that is not analysed gets the subject or the tensors. With neither, it may do anything."""


_ORDERED = frozenset({Kind.BACKWARD, Kind.CLEAR, Kind.STEP, Kind.UPDATE, Kind.SCHEDULE, Kind.TRAIN, Kind.EVAL})


class Turn(NamedTuple):
    loop: Loop
    number: int


@dataclass(eq=False)
class Act:
    kind: Kind
    subject: Value | None
    """`None` if it could be anything."""
    call: Call
    path: Path
    turns: tuple[Turn, ...]
    """The loops that it is in, outermost first."""
    callers: tuple[Place, ...]
    position: int
    time: int = field(default_factory=now)
    tensors: frozenset[Tensor] = frozenset()
    """Those that it is known to concern."""
    is_whole: bool = False
    """It concerns no other tensors."""
    scaler: Value | None = None
    """The scaler that a backward, an unscaling or a step went through."""
    layers: tuple[Instance, ...] = ()
    """Of a run: the layers that depend on the mode and are in training mode."""
    has_grad: bool | None = None
    """Of a run: the grad mode."""

    @property
    def at(self) -> Place:
        return self.call.at

    @property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(turn.loop for turn in self.turns)

    def goes_with(self, *others: Act) -> bool:
        """Whether it can happen in the same execution as they do."""
        return not any(contradict(self.path, other.path) for other in others)

    def is_sure_with(self, *others: Act) -> bool:
        """Whether it happens whenever they all do."""
        return implies({key: outcome for other in others for key, outcome in other.path.items()}, self.path)

    def is_within(self, other: Act) -> bool:
        """Whether it happens during the other's turn of every loop that the other is in."""
        return self.turns[: len(other.turns)] == other.turns

    def may_touch(self, other: Act) -> bool:
        """Whether it may concern what the other does."""
        if self.subject is other.subject or not self.tensors.isdisjoint(other.tensors):
            return True
        if self.kind is Kind.UNSEEN:
            return self.reaches(other.subject)
        return not (self.is_whole and other.is_whole)

    def reaches(self, value: Value | None) -> bool:
        """Whether the value is its subject, or a part of it."""
        if self.subject is None:
            return not self.tensors
        while value is not self.subject and isinstance(value, Symbolic):
            value = value.parent
        return value is self.subject


class Timeline:
    def __init__(self) -> None:
        self.acts: list[Act] = []
        self._by_kind: dict[Kind, list[Act]] = {}
        self._steps: dict[Value | None, list[Act]] = {}
        self.is_abandoned = False

    def abandon(self) -> None:
        """The true order is not known, so nothing in this run is judged."""
        self.acts, self._by_kind, self._steps, self.is_abandoned = [], {}, {}, True

    def add(self, act: Act) -> None:
        if self.is_abandoned:
            return
        self.acts.append(act)
        self._by_kind.setdefault(act.kind, []).append(act)
        if act.kind is Kind.STEP:
            self._steps.setdefault(act.subject, []).append(act)

    def of(self, kind: Kind) -> list[Act]:
        return self._by_kind.get(kind, [])

    def before(self, act: Act, *kinds: Kind) -> Iterator[Act]:
        """The earlier acts of these kinds that can go with it, latest first."""
        acts = self._holding(kinds)
        return _select(map(acts.__getitem__, reversed(range(_count_before(acts, act.position)))), kinds, act)

    def after(self, act: Act, *kinds: Kind) -> Iterator[Act]:
        acts = self._holding(kinds)
        return _select(map(acts.__getitem__, range(_count_before(acts, act.position + 1), len(acts))), kinds, act)

    def next_step(self, step: Act) -> Act | None:
        """The next step of the same optimizer."""
        acts = self._steps[step.subject]
        later = map(acts.__getitem__, range(_count_before(acts, step.position + 1), len(acts)))
        return next(_select(later, (Kind.STEP,), step), None)

    def is_stepped(self, optimizer: Value | None) -> bool:
        return optimizer in self._steps

    def _holding(self, kinds: tuple[Kind, ...]) -> list[Act]:
        """The shortest list at hand that has all acts of these kinds."""
        return self.of(kinds[0]) if len(kinds) == 1 else self.acts

    def between(self, first: Act, last: Act, *kinds: Kind) -> list[Act]:
        return list(_select(self.acts[first.position + 1 : last.position], kinds, first, last))

    def previous(self, act: Act, *kinds: Kind) -> Act | None:
        return next(self.before(act, *kinds), None)

    def next(self, act: Act, *kinds: Kind) -> Act | None:
        return next(self.after(act, *kinds), None)

    def held(self) -> set[Tensor] | None:
        """All that any optimizer is given, if that is known."""
        uses = [*self.of(Kind.HOLD), *self.of(Kind.STEP)]
        return {tensor for act in uses for tensor in act.tensors} if all(act.is_whole for act in uses) else None

    def is_handed_over(self, subject: Value | None) -> bool:
        return any(act.reaches(subject) for act in self.of(Kind.UNSEEN))


def _count_before(acts: list[Act], position: int) -> int:
    return bisect_left(acts, position, key=lambda act: act.position)


def _select(acts: Iterable[Act], kinds: tuple[Kind, ...], *others: Act) -> Iterator[Act]:
    return (act for act in acts if act.kind in kinds and act.goes_with(*others))


def timeline_of(judge: Judge) -> Timeline:
    return judge.recall(Timeline, Timeline)


def new_act(judge: Judge, kind: Kind, subject: Value | None, call: Call, conditions: Path | None = None) -> Act:
    """An act that happens now. It is not on the timeline yet."""
    it = judge.it
    turns = tuple(Turn(loop, loop.turns) for loop in it.loops)
    callers = tuple(frame.called_at for frame in it.frames if frame.called_at)
    path = {**it.path, **conditions} if conditions else it.path
    return Act(kind, subject, call, path, turns, callers, len(timeline_of(judge).acts))


def record(judge: Judge, kind: Kind, subject: Value | None, call: Call, conditions: Path | None = None) -> Act:
    act = new_act(judge, kind, subject, call, conditions)
    if kind in _ORDERED and any(map(_runs_in_parts, judge.it.frames)):
        timeline_of(judge).abandon()
    timeline_of(judge).add(act)
    return act


def _runs_in_parts(frame: Frame) -> bool:
    """The engine runs a generator to its end at once, and does not run what `__enter__` leaves to `__exit__`."""
    return frame.yields is not None or (
        frame.function is not None and getattr(frame.function.node, "name", "") == "__enter__"
    )


def optimizer_text(step: Act) -> str | None:
    if step.scaler is None:
        return syntax.receiver_text(step.at)
    given = syntax.argument(step.at, 0, "optimizer")
    return dotted_name(given.node) if given and isinstance(given.node, ast.expr) else None
