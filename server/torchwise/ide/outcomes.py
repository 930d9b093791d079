"""The cached outcomes of one file's entry points, and which of them an edit has put in doubt."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from torchwise.engine.entries import Entry
from torchwise.ide.running import Outcome
from torchwise.project.ledger import Ledger
from torchwise.project.module import ModuleFile
from torchwise.project.project import Project
from torchwise.project.reads import Question, Reads, top_level_digest, unit_digest

_RUNS_PER_CLEANING = 200


class Outcomes:
    def __init__(self) -> None:
        self.by_key: dict[Hashable, Outcome] = {}
        self.ledger = Ledger()
        self.refuted: set[Hashable] = set()
        """The likenesses of the reports that callers were last seen to refute."""
        self._stale: dict[Hashable, Question] = {}
        """Each with a question whose answer has changed."""
        self._replaced = 0

    def review(self, entries: Sequence[Entry], reads: Reads) -> None:
        """Call this first after any change to the project."""
        self.by_key = {entry.key: self.by_key[entry.key] for entry in entries if entry.key in self.by_key}
        self._stale = {key: question for key, question in self._stale.items() if key in self.by_key}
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

    def is_current(self, entry: Entry) -> bool:
        return entry.key in self.by_key and entry.key not in self._stale

    def store(self, key: Hashable, outcome: Outcome, project: Project) -> None:
        self.ledger.add(outcome.asked, project)
        self.by_key[key] = outcome
        self._stale.pop(key, None)
        self._replaced += 1

    def can_wait(self, entry: Entry, file: ModuleFile, reads: Reads) -> bool:
        """Whether a stale outcome can stand in for now: neither its own code nor any that it points at was edited."""
        outcome = self.by_key.get(entry.key)
        if outcome is None:
            return False
        own: Question = (top_level_digest, (file.path,))
        if entry.function is not None:
            own = (unit_digest, (file.path, file.unit_at(entry.function.lineno).key))
        pointed = ((unit_digest, (at.path, at.unit)) for report in outcome.reports for at in report.anchors())
        return all(key in outcome.asked and reads.answer(key) == outcome.asked[key] for key in (own, *pointed))
