"""Bytes on disk to a document, and back."""

from __future__ import annotations

import codecs
import io
import os
import stat
import tokenize
from dataclasses import dataclass
from pathlib import Path

from torchwise.source import ipynb
from torchwise.source.document import Document
from torchwise.source.limits import MAX_CODE, MAX_NOTEBOOK, too_large
from torchwise.source.notebook import NotebookDocument


class UnreadableError(Exception):
    """The message says why, without the path."""


class TooLargeError(UnreadableError):
    """The file may be sound, but is past our limit."""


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
        text = _ended_like(self.document.text, changed.text)
        if isinstance(changed, NotebookDocument) and isinstance(self.document, NotebookDocument):
            pairs = zip(self.document.cells, changed.cells, strict=True)
            sources = {
                new.number: _ended_like(old.source, new.source) for old, new in pairs if old.source != new.source
            }
            text = ipynb.replace_sources(original, sources)
        try:
            return text.encode(self.encoding)
        except UnicodeError as error:
            raise ValueError(f"the new text cannot be written as {self.encoding}") from error


def _ended_like(old: str, new: str) -> str:
    """A fix that moves or removes the last line must not add a final line break."""
    return new if old.endswith(("\n", "\r")) else new.rstrip("\r\n")


def read_document(path: Path) -> Document:
    return read_source(path).document


def read_bytes(path: Path, limit: int) -> bytes:
    """Never waits on a pipe or a device, and never reads past the limit."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            raise UnreadableError("not a regular file")
        if status.st_size > limit:
            raise TooLargeError(too_large(limit))
        with path.open("rb") as file:
            return file.read(status.st_size)  # Some of the system's own files claim to be empty and never end.
    except (OSError, ValueError) as error:
        is_link = isinstance(error, FileNotFoundError) and os.path.islink(path)
        reason = "it is a link to nothing" if is_link else getattr(error, "strerror", None) or str(error)
        raise UnreadableError(reason) from error


def marked_encoding(data: bytes) -> str | None:
    """The encoding that a byte order mark names. Windows PowerShell and Notepad can both save UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-32" if data.startswith(codecs.BOM_UTF32_LE) else "utf-16"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else None


def read_source(path: Path) -> SourceFile:
    is_notebook = path.suffix.lower() == ".ipynb"
    data = read_bytes(path, MAX_NOTEBOOK if is_notebook else MAX_CODE)
    encoding = marked_encoding(data) or "utf-8"
    if not encoding.startswith("utf-8"):
        reader = "Jupyter" if is_notebook else "Python"
        raise UnreadableError(f"it is saved as {encoding.upper()}, which {reader} does not read; save it as UTF-8")
    encoding = encoding if is_notebook else _encoding(data)
    try:
        text = data.decode(encoding)
        if is_notebook:
            return SourceFile(data, encoding, NotebookDocument.join(path, ipynb.python_cells(text)))
    except UnicodeDecodeError as error:
        remedy = "save it as UTF-8" if is_notebook else "save it as UTF-8, or name its encoding in a coding line"
        raise UnreadableError(f"{bad_byte(error)}; {remedy}") from error
    except (ValueError, LookupError) as error:
        raise UnreadableError(str(error)) from error
    if "\0" in text:
        raise UnreadableError("it holds null bytes, so it is binary or UTF-16")
    return SourceFile(data, encoding, Document(path, text))


def bad_byte(error: UnicodeDecodeError) -> str:
    line = error.object.count(b"\n", 0, error.start) + 1
    name = "in its encoding" if error.encoding == "charmap" else error.encoding
    return f"byte 0x{error.object[error.start]:02x} on line {line} is not valid {name}"


def _encoding(data: bytes) -> str:
    bom = b"\xef\xbb\xbf" if data.startswith(b"\xef\xbb\xbf") else b""
    # A coding line is ASCII. Dropping the rest leaves bad bytes to the decoder, which can say where they are.
    head = b"\n".join(data[:4096].splitlines()[:2]).decode("ascii", "ignore").encode()
    try:
        return tokenize.detect_encoding(io.BytesIO(bom + head).readline)[0]
    except SyntaxError as error:
        raise UnreadableError(f"bad coding line ({error.msg})") from error
