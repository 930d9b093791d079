"""Bytes on disk to a document, and back."""

from __future__ import annotations

import io
import stat
import tokenize
from dataclasses import dataclass
from pathlib import Path

from torchwise.source import ipynb
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument


class UnreadableError(Exception):
    """The message says why, without the path."""


@dataclass(frozen=True)
class SourceFile:
    data: bytes
    encoding: str
    document: Document
    """Without a byte order mark, and with line ends as they are on disk."""

    def encode(self, changed: Document) -> bytes:
        """The file's bytes with `changed` as its text. Raises `ValueError` if other bytes would change too."""
        original = self.data.decode(self.encoding)
        if original.encode(self.encoding) != self.data:
            raise ValueError(f"writing it as {self.encoding} would change unrelated bytes")
        text = changed.text
        if isinstance(changed, NotebookDocument) and isinstance(self.document, NotebookDocument):
            pairs = zip(self.document.cells, changed.cells, strict=True)
            sources = {new.number: new.source for old, new in pairs if old.source != new.source}
            text = ipynb.replace_sources(original, sources)
        try:
            return text.encode(self.encoding)
        except UnicodeError as error:
            raise ValueError(f"the new text cannot be written as {self.encoding}") from error


def read_document(path: Path) -> Document:
    return read_source(path).document


def read_source(path: Path) -> SourceFile:
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):  # Reading a pipe would wait for ever.
            raise UnreadableError("not a regular file")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from error
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
        if path.suffix == ".ipynb":
            return SourceFile(data, encoding, NotebookDocument.join(path, ipynb.python_cells(text)))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        name = encoding.removesuffix("-sig")
        raise UnreadableError(f"byte 0x{error.object[error.start]:02x} on line {line} is not valid {name}") from error
    except (ValueError, LookupError) as error:
        raise UnreadableError(str(error)) from error
    if "\0" in text:
        raise UnreadableError("it holds null bytes, so it is binary or UTF-16")
    return SourceFile(data, encoding, Document(path, text))


def _encoding(data: bytes) -> str:
    bom = b"\xef\xbb\xbf" if data.startswith(b"\xef\xbb\xbf") else b""
    # A coding line is ASCII. Dropping the rest leaves bad bytes to the decoder, which can say where they are.
    head = b"\n".join(data[:4096].splitlines()[:2]).decode("ascii", "ignore").encode()
    try:
        return tokenize.detect_encoding(io.BytesIO(bom + head).readline)[0]
    except SyntaxError as error:
        raise UnreadableError(f"bad coding line ({error.msg})") from error
