"""Turns what the runs of an entry point recorded into a table that outlives them."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import reduce

from torchwise.engine.place import Place
from torchwise.ide.anchors import Anchor, name_span
from torchwise.ide.facts import phrases
from torchwise.ide.facts.log import Key, Log
from torchwise.ide.facts.naming import Names
from torchwise.ide.facts.phrases import Phrase
from torchwise.ide.facts.recording import Recorder
from torchwise.ide.facts.seen import (
    BATCH,
    BATCHED,
    NOTHING,
    Dims,
    Fact,
    Seen,
    Table,
    Visit,
    common_shape,
    usual,
)
from torchwise.ide.facts.sightings import NONE, Sighting
from torchwise.ide.markup import listed
from torchwise.library.facts.device import Device, How
from torchwise.project.module import ModuleFile
from torchwise.project.reads import Reads


class Freezer:
    def __init__(self, file: ModuleFile, reads: Reads, is_script: bool, untried: Sequence[str]) -> None:
        self._file, self._reads, self._is_script, self._untried = file, reads, is_script, tuple(map(usual, untried))
        self._table = Table()
        self._anchors: dict[ast.AST, Anchor] = {}
        self._facts: dict[Phrase, Fact] = {}
        self._seen: dict[Seen, Seen] = {}

    def freeze(self, recorders: Mapping[str | None, Recorder]) -> Table:
        if any(recorder.has_failed for recorder in recorders.values()):
            return self._table
        logs = {world: recorder.values for world, recorder in recorders.items()}
        for anchor, visits in self._visits(recorders, logs).items():
            self._table.values.setdefault(anchor.unit, {})[anchor] = visits
        self._table.calls = self._visits(
            recorders, {world: recorder.calls.log for world, recorder in recorders.items()}
        )
        return self._table

    def _visits(
        self, recorders: Mapping[str | None, Recorder], logs: Mapping[str | None, Log]
    ) -> dict[Anchor, list[Visit]]:
        incomplete = {via for recorder in recorders.values() for via in recorder.stack.incomplete}
        keys = {
            key: None
            for log in logs.values()
            for key, found in log.found.items()
            if key not in log.blank and key[1] not in incomplete and any(each is not NONE for each in found.values())
        }
        visits: dict[ast.AST, list[Visit]] = {}
        for key in keys:
            via = self._anchor(Place(self._file, key[1])) if key[1] else None
            for world, log in logs.items():
                if key in log.blank or key in log.found:
                    seen = () if key in log.blank else self._all(log, key, recorders[world])
                    visits.setdefault(key[0], []).append(Visit(via, self._is_script, world, seen))
        return {Anchor.of(name_span(self._file, node), self._reads): found for node, found in visits.items()}

    def _all(self, log: Log, key: Key, recorder: Recorder) -> tuple[Seen, ...]:
        found = [self._one(sighting, recorder) for sighting in log.found[key].values()]
        if key in log.repeated and len(found) > 1:
            shapes = [each.shape for each in found if each is not NOTHING]
            shape = reduce(common_shape, _with_batches(shapes, recorder.doubts.loader_batches))
            found = [each if each is NOTHING else each._replace(shape=shape) for each in found]
        return tuple({self._seen.setdefault(each, each): None for each in found})

    def _one(self, sighting: Sighting, recorder: Recorder) -> Seen:
        if sighting.names is None:
            return NOTHING
        shape, before, fact = sighting.shape, sighting.before, self._fact
        subject = sighting.subject.partition(".")[0]
        device = sighting.devices[0] if sighting.devices else None
        is_moved = device is not None and _is_moved(before.device, device)
        is_guessed = shape is not None and bool(shape.dims) and shape.dims[0] in recorder.doubts.guessed_batches
        return Seen(
            sighting.kind,
            sighting.made and self._anchor(sighting.made),
            None if shape is None else sighting.names.dims(shape, sighting.time, subject),
            fact(sighting.dtype),
            fact(_devices(sighting, sighting.names)),
            fact(sighting.layout),
            fact(sighting.grad),
            fact(sighting.memory),
            fact(sighting.mode),
            tuple(each for phrase in sighting.left_behind if (each := fact(phrase))),
            fact(sighting.effect),
            sighting.is_target and before.shape != shape,
            sighting.is_target and is_moved,
            (*self._untried, *recorder.doubts.provisos, *[BATCHED] * is_guessed),
        )

    def _fact(self, phrase: Phrase | None) -> Fact | None:
        if phrase is None:
            return None
        if phrase not in self._facts:
            self._facts[phrase] = Fact(
                phrase.text, phrase.at and self._anchor(phrase.at), phrase.short, phrase.is_vague
            )
        return self._facts[phrase]

    def _anchor(self, place: Place) -> Anchor:
        if place.node not in self._anchors:
            span = place.span
            if isinstance(getattr(place.node, "body", None), list):
                span = span._replace(end_line=span.line, end_column=span.column)
            self._anchors[place.node] = Anchor.of(span, self._reads)
            self._table.paths.add(span.path)
        return self._anchors[place.node]


def _is_moved(old: Device | None, device: Device) -> bool:
    """A new tensor is on the CPU unless something says otherwise, so that is no news."""
    if old is None:
        return not device.is_cpu and device.how is not How.ARGUMENT
    return (old.kind, old.index, old.leader) != (device.kind, device.index, device.leader) and (
        device.how is How.PLACED or old.same(device) is False or (device.is_cpu and old.follows)
    )


def _devices(sighting: Sighting, names: Names) -> Phrase | None:
    """A module's weights may be in several places."""
    found = [phrases.of_device(device, sighting.subject, names.is_rebound) for device in sighting.devices]
    known = [phrase for phrase in found if phrase]
    if len(known) < len(found) or not known:
        return None
    return known[0] if len(known) == 1 else Phrase("split over " + listed([phrase.text for phrase in known]))


def _with_batches(shapes: list[Dims | None], batches: set[tuple[int, int]]) -> list[Dims | None]:
    """Sizes that differ as a loader's first and last batch do are that loader's batch size."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return shapes
    pairs = [{str(first), str(last)} for first, last in batches if first != last]
    is_batch = [set(column) in pairs for column in zip(*known, strict=True)]
    return [tuple(BATCH if flag else size for size, flag in zip(shape, is_batch, strict=True)) for shape in known]
