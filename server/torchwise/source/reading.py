"""Bytes on disk to a document."""

from __future__ import annotations

import tokenize
from pathlib import Path

from torchwise.source.document import Document


class UnreadableError(Exception):
    """The message says why, without the path."""


def read_document(path: Path) -> Document:
    try:
        with tokenize.open(path) as file:
            return Document(path, file.read())
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableError(str(error)) from error
