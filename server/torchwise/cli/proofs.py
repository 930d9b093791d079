"""What a file's findings rest on, as JSON that a later run can check without analysing anything."""

from __future__ import annotations

import hashlib
import importlib
import json
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from torchwise.project.ledger import Basis
from torchwise.project.project import Project
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument

Proof = tuple[dict[str, str | None], dict[str, str]]
"""The digests of files by their paths, and those of answers by their questions."""

_QUESTION = re.compile(r"(torchwise\.(?:project|engine|library|rules|ide)\.[\w.]+):(\w+)")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


class Prover:
    def __init__(self) -> None:
        self._digests: dict[Path, tuple[Document, str]] = {}

    def proof(self, basis: Basis) -> Proof | None:
        """None if a question or its answer has no stable form."""
        try:
            answers = {
                json.dumps([f"{function.__module__}:{function.__qualname__}", _plain(arguments)]): _answer_digest(
                    answer
                )
                for (function, arguments), answer in basis.answers.items()
            }
        except TypeError:
            return None
        return {str(path): self._digest(text) if text else None for path, text in basis.documents.items()}, answers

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
        documents, answers = proof
        return all(self._document(path) == known for path, known in documents.items()) and all(
            self._answer(question) == known for question, known in answers.items()
        )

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
            self._answers[question] = _answer_digest(function(self._project, *_restored(arguments)))
        return self._answers[question]


def _document_digest(document: Document) -> str:
    cells = [(cell.number, cell.offset) for cell in document.cells] if isinstance(document, NotebookDocument) else None
    return digest(f"{cells}{document.text}")


def _answer_digest(answer: Hashable) -> str:
    return digest(json.dumps(_plain(answer)))[:20]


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
