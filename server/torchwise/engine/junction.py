"""A point where paths meet: the end of an `if`, a loop or a call."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from torchwise.engine.heap import Guard, Mergeable, Path, Slot, now
from torchwise.engine.values import Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

_Versions = list[tuple[Guard, Mergeable | None]]
"""What each path left in one field."""


@dataclass(slots=True)
class _Arrival:
    value: Value
    changes: dict[Slot, Mergeable | None]
    path: Path
    since: int
    until: int
    guard: Guard = (None, True)
    """Tells this path from all that arrived later."""


class Junction:
    __slots__ = ("_it", "_shared", "arrivals", "mark")

    def __init__(self, it: Interpreter) -> None:
        self._it = it
        self._shared = it.path
        """Every path that arrives goes on from this one."""
        self.mark = it.heap.mark()
        self.arrivals: list[_Arrival] = []

    def arrive(self, value: Value, since: int = 0) -> None:
        """Record the present path, which shares no object made between the mark and `since`."""
        self.arrivals.append(_Arrival(value, self._it.heap.changes(self.mark), self._it.path, since, now()))

    def finish(self, last: Value | None, since: int = 0) -> Value | None:
        """Merge the recorded paths with the present one, unless that has ended (`None`)."""
        it, arrivals = self._it, self.arrivals
        if not arrivals:
            return last
        if last is not None:
            self.arrive(last, since)
        it.heap.undo(self.mark)
        it.path = self._merge_guards()
        self._merge_fields()
        result = _fold(it, [(arrival.guard, arrival.value) for arrival in arrivals])
        assert isinstance(result, Value)
        return result

    def _merge_guards(self) -> Path:
        """Give each arrival its guard, and return what all of them assume."""
        *earlier, last = self.arrivals
        if not earlier:
            return last.path
        shared = self._shared
        common = dict(islice(last.path.items(), len(shared), None))
        for arrival in reversed(earlier):
            agreed, opposed = {}, None
            for key, outcome in islice(arrival.path.items(), len(shared), None):
                theirs = common.get(key)
                if theirs == outcome:
                    agreed[key] = outcome
                elif theirs is not None and opposed is None:
                    opposed = key, outcome
            arrival.guard = opposed or (object(), True)
            common = {key: outcome for key, outcome in common.items() if key in agreed} if agreed else agreed
        return {**shared, **common} if common else shared

    def _merge_fields(self) -> None:
        it, heap, arrivals = self._it, self._it.heap, self.arrivals
        written: dict[Slot, object] = {}
        for arrival in arrivals:
            written.update(arrival.changes)
        urgent: list[tuple[Slot, _Versions]] = []
        others: list[tuple[Slot, _Versions]] = []
        for slot in written:
            holder, key = slot
            before, is_shared = holder.fields.get(key), heap.existed(holder, self.mark)
            versions: _Versions = []
            latest, is_disputed = None, False
            for arrival in arrivals:
                if is_shared or arrival.since < holder.born < arrival.until:
                    value = arrival.changes.get(slot, before)
                    if versions and value is not versions[0][1]:
                        is_disputed = True
                    versions.append((arrival.guard, value))
                    latest = latest if value is None else value
            if versions:
                heap.write(holder, key, latest)
            if is_disputed and latest is not None:
                (urgent if latest.merges_first else others).append((slot, versions))
        for (holder, key), versions in urgent + others:
            heap.write(holder, key, _fold(it, versions))


def _fold(it: Interpreter, seen: _Versions) -> Mergeable | None:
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
