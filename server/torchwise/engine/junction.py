"""A point where paths meet: the end of an `if`, a loop or a call."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from torchwise.engine.heap import Guard, Mergeable, Path, Slot, now
from torchwise.engine.values import Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


class _Arrival(NamedTuple):
    value: Value
    changes: dict[Slot, Mergeable | None]
    path: Path
    since: int
    until: int


class Junction:
    def __init__(self, it: Interpreter) -> None:
        self._it = it
        self.mark = it.heap.mark()
        self.arrivals: list[_Arrival] = []

    def arrive(self, value: Value, since: int = 0) -> None:
        """Record the present path, which shares no object made between the mark and `since`."""
        self.arrivals.append(_Arrival(value, self._it.heap.changes(self.mark), self._it.path, since, now()))

    def finish(self, last: Value | None, since: int = 0) -> Value | None:
        """Merge the recorded paths with the present one, unless that has ended (`None`)."""
        if not self.arrivals:
            return last
        if last is not None:
            self.arrive(last, since)
        it, arrivals = self._it, self.arrivals
        it.heap.undo(self.mark)
        guards, it.path = _guards(arrivals)
        conflicts = []
        for holder, key in {slot: None for arrival in arrivals for slot in arrival.changes}:
            before, is_shared = holder.fields.get(key), it.heap.existed(holder, self.mark)
            seen = [
                (guard, arrival.changes.get((holder, key), before))
                for guard, arrival in zip(guards, arrivals, strict=True)
                if is_shared or arrival.since < holder.born < arrival.until
            ]
            if not seen:
                continue
            sample = next((value for _, value in reversed(seen) if value is not None), None)
            it.heap.write(holder, key, sample)
            if sample is not None and any(value is not sample for _, value in seen):
                conflicts.append((not sample.merges_first, holder, key, seen))
        for _, holder, key, seen in sorted(conflicts, key=lambda conflict: conflict[0]):
            it.heap.write(holder, key, _fold(it, seen))
        result = _fold(it, [(guard, arrival.value) for guard, arrival in zip(guards, arrivals, strict=True)])
        assert isinstance(result, Value)
        return result


def _guards(arrivals: list[_Arrival]) -> tuple[list[Guard], Path]:
    """For each path a guard that tells it from all later ones, and what all of them assume."""
    common = arrivals[-1].path
    guards: list[Guard] = [(None, True)]
    for arrival in reversed(arrivals[:-1]):
        opposed = (guard for guard in arrival.path.items() if common.get(guard[0], guard[1]) != guard[1])
        guards.append(next(opposed, (object(), True)))
        common = {key: outcome for key, outcome in common.items() if arrival.path.get(key) == outcome}
    return guards[::-1], common


def _fold(it: Interpreter, seen: list[tuple[Guard, Mergeable | None]]) -> Mergeable | None:
    merged = seen[-1][1]
    for guard, value in reversed(seen[:-1]):
        if value is merged:
            continue
        if value is None or merged is None:
            present = merged if value is None else value
            merged = None if present is None else present.alone()
        else:
            merged = value.join(it, merged, guard)
    return merged
