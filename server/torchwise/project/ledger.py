"""What many cached results rest on, so that an edit costs each question once and those about other files nothing."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from torchwise.project.project import Project
from torchwise.project.reads import Question, Reads, only_file
from torchwise.source.document import Document

Answers = dict[Question, Hashable]


@dataclass
class Basis:
    """A result holds for as long as these texts and answers do."""

    documents: dict[Path, Document | None] = field(default_factory=dict)
    """None for a file that could not be read."""
    answers: Answers = field(default_factory=dict)
    """To the questions that are about more than one file's text."""
    by_file: dict[Path, Answers] = field(default_factory=dict)
    """A file that is listed here may change too, if these answers about it stay the same."""

    def include(self, other: Basis) -> None:
        self.documents.update(other.documents)
        self.answers.update(other.answers)
        for path, answers in other.by_file.items():
            self.by_file.setdefault(path, {}).update(answers)


class Ledger:
    def __init__(self) -> None:
        self.basis = Basis()
        self._questions: set[Question] = set()
        self._by_file = self.basis.by_file

    def add(self, asked: Answers, project: Project) -> None:
        """The project must not have changed since `take_changed`."""
        for question in set(asked) - self._questions:
            self._questions.add(question)
            if (path := only_file(question)) is None:
                self.basis.answers[question] = asked[question]
                continue
            if path not in self._by_file:
                self._by_file[path], self.basis.documents[path] = {}, project.readable_document(path)
            self._by_file[path][question] = asked[question]

    def take_changed(self, reads: Reads) -> set[Question]:
        """The questions whose answers no longer hold. They leave the ledger."""
        current = {path: reads.project.readable_document(path) for path in self._by_file}
        edited = [path for path, now in current.items() if now is not self.basis.documents[path]]
        changed = [
            (answers, question)
            for answers in (self.basis.answers, *(self._by_file[path] for path in edited))
            for question, answer in answers.items()
            if reads.answer(question) != answer
        ]
        self.basis.documents = current
        for answers, question in changed:
            del answers[question]
            self._questions.remove(question)
        return {question for _, question in changed}
