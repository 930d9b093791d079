"""The cached outcomes of one file's entry points, and which of them an edit has put in doubt."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace

from torchwise.engine.entries import Entry
from torchwise.ide.anchors import Anchor
from torchwise.ide.carrying import UnitTexts, carried, unit_text, unit_texts
from torchwise.ide.results import Outcome
from torchwise.project.ledger import Ledger
from torchwise.project.module import ModuleFile
from torchwise.project.project import Project
from torchwise.project.reads import Question, Reads, is_readable, top_level_digest, unit_digest

_RUNS_PER_CLEANING = 200
CHEAP_STEPS = 300
"""An entry point that costs no more runs at once if its reports point into an edit."""


class Outcomes:
    def __init__(self) -> None:
        self.by_key: dict[Hashable, Outcome] = {}
        self.ledger = Ledger()
        self.refuted: set[Hashable] = set()
        """The likenesses of the reports that callers were last seen to refute."""
        self._stale: dict[Hashable, Question] = {}
        """Each with a question whose answer has changed."""
        self._replaced = 0
        self._texts: dict[Hashable, UnitTexts] = {}
        """What each outcome's reports pointed at."""

    def review(self, entries: Sequence[Entry], reads: Reads) -> None:
        """Call this first after any change to the project."""
        self.by_key = {entry.key: self.by_key[entry.key] for entry in entries if entry.key in self.by_key}
        self._stale = {key: question for key, question in self._stale.items() if key in self.by_key}
        self._texts = {key: self._texts[key] for key in self.by_key}
        if changed := self.ledger.take_changed(reads):
            for key, outcome in self.by_key.items():
                if key not in self._stale and (hit := changed - changed.difference(outcome.asked)):
                    self._stale[key] = hit.pop()
        if self._replaced > _RUNS_PER_CLEANING + len(self.by_key):  # Drop the questions that no outcome asks now.
            self.ledger, self._replaced = Ledger(), 0
            for key in self.by_key.keys() - self._stale.keys():
                self.ledger.add(self.by_key[key].asked, reads.project)
        for key, question in list(self._stale.items()):
            asked = self.by_key[key].asked
            if reads.answer(question) != asked[question]:
                continue
            if other := reads.first_changed(asked):
                self._stale[key] = other
            else:  # The edit was undone.
                self.store(key, self.by_key[key], reads.project)

    def all_stale(self, file: ModuleFile) -> Outcomes:
        """A view for reading only, in which every outcome is carried across an edit as if it depended on it."""
        view = copy.copy(self)
        view._stale = dict.fromkeys(self.by_key, (is_readable, (file.path,)))
        return view

    def is_current(self, entry: Entry) -> bool:
        return entry.key in self.by_key and entry.key not in self._stale

    def store(self, key: Hashable, outcome: Outcome, project: Project) -> None:
        self.ledger.add(outcome.asked, project)
        self.by_key[key], self._texts[key] = outcome, unit_texts(outcome.reports, project)
        self._stale.pop(key, None)
        self._replaced += 1

    def can_wait(self, entry: Entry, file: ModuleFile, reads: Reads) -> bool:
        """Whether a stale outcome can stand in for now: it cannot if its own code was edited."""
        outcome = self.by_key.get(entry.key)
        if outcome is None:
            return False
        own: Question = (top_level_digest, (file.path,))
        if entry.function is not None:
            own = (unit_digest, (file.path, file.unit_at(entry.function.lineno).key))
        if own not in outcome.asked or reads.answer(own) != outcome.asked[own]:
            return False
        return outcome.steps > CHEAP_STEPS or self._texts[entry.key] == unit_texts(outcome.reports, reads.project)

    def best_known(self, entry: Entry, project: Project, edit: Anchor | None = None) -> Outcome:
        """A top-level statement is known by its text, so one that has gone is looked for at the `edit`."""
        outcome = self.by_key[entry.key]
        if entry.key not in self._stale or not outcome.reports:
            return outcome
        old, new = self._texts[entry.key], unit_texts(outcome.reports, project)
        if old == new:
            return outcome
        heirs = {(path, key): edit.unit for path, key in old if edit and path == edit.path and not new[path, key]}
        new |= {(path, key): unit_text(project, path, heir) for (path, key), heir in heirs.items()}
        kept = (carried(report, old, new, heirs) for report in outcome.reports)
        return replace(outcome, reports=[report for report in kept if report])
