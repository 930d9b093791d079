"""Reads what a 64-bit little-endian shared library needs and offers, without loading it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_DYNAMIC, _DYNSYM = 6, 11
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29
_GLOBAL = 1
_MAX_SECTION = 256 * 1024 * 1024


@dataclass(frozen=True)
class Library:
    path: Path
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    _symbols: bytes
    _strings: bytes

    def defined(self) -> Iterator[bytes]:
        return (_string(self._strings, name) for name, _, section in self._table() if section)

    def required(self) -> Iterator[bytes]:
        """Undefined symbols, but for the weak ones, which may stay so."""
        table = self._table()
        return (_string(self._strings, name) for name, info, section in table if not section and info >> 4 == _GLOBAL)

    def _table(self) -> Iterator[tuple[int, int, int]]:
        return struct.iter_unpack("<IBxH16x", self._symbols[: len(self._symbols) // 24 * 24])


def read_library(path: Path) -> Library | None:
    """None for anything else, or a damaged file."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(offset)
                return file.read(min(size, _MAX_SECTION))

            header = read(0, 64)
            if not header.startswith(b"\x7fELF\x02\x01"):
                return None
            start, count = struct.unpack("<40xQ12xH2x", header)
            sections = list(struct.iter_unpack("<4xI16xQQI20x", read(start, count * 64)))
            by_kind = {kind: (offset, size, link) for kind, offset, size, link in sections}
            strings = read(*sections[by_kind[_DYNAMIC][2]][1:3])
            dynamic = list(struct.iter_unpack("<qQ", read(*by_kind[_DYNAMIC][:2])))
            symbols = read(*by_kind[_DYNSYM][:2])
    except (OSError, LookupError, ValueError, OverflowError, struct.error):
        return None

    def values(*tags: int) -> list[str]:
        return [_string(strings, value).decode(errors="replace") for tag, value in dynamic if tag in tags]

    folders = (folder for value in values(_RPATH, _RUNPATH) for folder in value.split(":"))
    origin = str(path.parent)
    search_path = tuple(folder.replace("$ORIGIN", origin).replace("${ORIGIN}", origin) for folder in folders)
    return Library(path, tuple(values(_NEEDED)), search_path, symbols, strings)


def _string(table: bytes, start: int) -> bytes:
    return table[start : table.find(b"\0", start)]
