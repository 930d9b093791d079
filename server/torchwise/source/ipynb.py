"""The `.ipynb` format: reading its Python cells, and replacing their source without touching another byte."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping

from torchwise.source.document import split_lines

_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[ \t\r\n,:]*")


def python_cells(text: str) -> list[tuple[int, str]]:
    """Each Python cell's number and source. Raises `ValueError` for anything but a notebook."""
    if not text.strip():  # Editors create a new notebook as an empty file.
        return []
    try:
        notebook = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from error
    cells = _get(notebook, "cells")
    if not isinstance(cells, list):
        raise ValueError("not a notebook in format 4: it has no list of cells")
    language = _get(notebook, "metadata", "language_info", "name") or _get(
        notebook, "metadata", "kernelspec", "language"
    )
    found = []
    for number, cell in enumerate(cells, 1):
        if not isinstance(cell, dict):
            raise ValueError(f"cell {number} is not a JSON object")
        own_language = _get(cell, "metadata", "vscode", "languageId") or language or "python"
        if cell.get("cell_type") != "code" or "python" not in str(own_language).lower():
            continue
        source = cell.get("source", "")
        if isinstance(source, list) and all(isinstance(line, str) for line in source):
            source = "".join(source)
        if not isinstance(source, str):
            raise ValueError(f"the source of cell {number} is not text")
        found.append((number, source))
    return found


def replace_sources(text: str, sources: Mapping[int, str]) -> str:
    """Give the numbered cells a new source, in the layout that the file already uses."""
    cells = _field(text, text.index("{"), "cells")
    parts, done = [], 0
    for number, (start, _) in enumerate(_items(text, cells[0]), 1):
        if number in sources:
            start, end = _field(text, start, "source")
            parts += [text[done:start], _encode_like(text[start:end], sources[number], text.isascii())]
            done = end
    return "".join([*parts, text[done:]])


def _get(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _items(text: str, opening: int) -> Iterator[tuple[int, int]]:
    """Where each item of a JSON array lies. For an object, keys and values alternate."""
    position = opening + 1
    while True:
        gap = _BETWEEN.match(text, position)
        assert gap
        if text[gap.end()] in "]}":
            return
        position = _DECODER.raw_decode(text, gap.end())[1]
        yield gap.end(), position


def _field(text: str, opening: int, key: str) -> tuple[int, int]:
    items = list(_items(text, opening))
    fields = {json.loads(text[start:end]): value for (start, end), value in zip(items[::2], items[1::2], strict=True)}
    return fields[key]


def _encode_like(old: str, source: str, ascii_only: bool) -> str:
    if old.startswith('"'):
        return json.dumps(source, ensure_ascii=ascii_only)
    items = list(_items(old, 0))
    spelling = {json.loads(old[start:end]): old[start:end] for start, end in items}
    lines = [spelling.get(line) or json.dumps(line, ensure_ascii=ascii_only) for line in split_lines(source)]
    if not items or not lines:
        return f"[{', '.join(lines)}]"
    head, tail = old[: items[0][0]], old[items[-1][1] :]
    separator = old[items[0][1] : items[1][0]] if len(items) > 1 else "," + head[1:]
    return head + separator.join(lines) + tail
