"""What a file's findings rest on, as JSON that a later run can check without analysing anything."""

from __future__ import annotations

import hashlib
import importlib
import json
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from torchwise.project.ledger import Answers, Basis
from torchwise.project.project import Project
from torchwise.project.reads import Question
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument

Questions = tuple[str, str]
"""Their JSON, one to a line, and the digest of their answers."""
Proof = tuple[dict[str, tuple[str | None, Questions | None]], Questions]
"""For each file its digest and what was asked about it; then what was asked about the project."""

_QUESTION = re.compile(r"(torchwise\.(?:project|engine|library|rules|ide)\.[\w.]+):(\w+)")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


class Prover:
    def __init__(self) -> None:
        self._digests: dict[Path, tuple[Document, str]] = {}
        self._written: dict[Question, tuple[Hashable, str, str]] = {}

    def proof(self, basis: Basis) -> Proof | None:
        """None if a question or its answer has no stable form."""
        files: dict[str, tuple[str | None, Questions | None]] = {}
        try:
            for path, document in basis.documents.items():
                asked = None if isinstance(document, NotebookDocument) else basis.by_file.get(path)
                files[str(path)] = (self._digest(document) if document else None, self._pack(asked) if asked else None)
            return files, self._pack(basis.answers)
        except TypeError:
            return None

    def _pack(self, asked: Answers) -> Questions:
        written = []
        for question, answer in asked.items():
            known = self._written.get(question)
            if known is None or known[0] != answer:
                name = f"{question[0].__module__}:{question[0].__qualname__}"
                known = self._written[question] = answer, _json((name, question[1])), _json(answer)
            written.append(known)
        return "\n".join(known[1] for known in written), _joint_digest(known[2] for known in written)

    def _digest(self, document: Document) -> str:
        known = self._digests.get(document.path)
        if known is None or known[0] is not document:
            known = self._digests[document.path] = document, _document_digest(document)
        return known[1]


class Verifier:
    """For one state of one project."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._documents: dict[str, str | None] = {}
        self._answers: dict[str, str] = {}

    def holds(self, proof: Proof) -> bool:
        """May raise anything if the proof is malformed."""
        files, project = proof
        changed = [asked for path, (known, asked) in files.items() if self._document(path) != known]
        return all(changed) and all(asked and self._are_unchanged(*asked) for asked in (*changed, project))

    def _are_unchanged(self, questions: str, answers: str) -> bool:
        return _joint_digest(map(self._answer, questions.splitlines())) == answers

    def _document(self, path: str) -> str | None:
        if path not in self._documents:
            document = self._project.readable_document(Path(path))
            self._documents[path] = _document_digest(document) if document else None
        return self._documents[path]

    def _answer(self, question: str) -> str:
        if question not in self._answers:
            name, arguments = json.loads(question)
            match = _QUESTION.fullmatch(name)
            function = match and getattr(importlib.import_module(match[1]), match[2])
            if not function or next(iter(function.__annotations__.values())) != "Project":
                raise ValueError(f"{name} is not a question")
            self._answers[question] = _json(function(self._project, *_restored(arguments)))
        return self._answers[question]


def _document_digest(document: Document) -> str:
    cells = [(cell.number, cell.offset) for cell in document.cells] if isinstance(document, NotebookDocument) else None
    return digest(f"{cells}{document.text}")


def _joint_digest(answers: Iterable[str]) -> str:
    return digest("\n".join(answers))


def _json(value: object) -> str:
    return json.dumps(_plain(value))


def _plain(value: object) -> object:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Path):
        return {"path": str(value)}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, frozenset):
        return {"set": sorted(map(_plain, value), key=repr)}
    raise TypeError(type(value).__name__)


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_restored, value))
    if isinstance(value, dict):
        return Path(value["path"]) if "path" in value else frozenset(_restored(value["set"]))
    return value
