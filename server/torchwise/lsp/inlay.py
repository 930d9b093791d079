"""Inlay hints, and asking the client to fetch them again when something that it cannot see has changed them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lsprotocol import types

from torchwise.ide.workspace import Checked
from torchwise.lsp.convert import Converter
from torchwise.lsp.scheduler import Scheduler
from torchwise.lsp.sync import Buffer, Part

if TYPE_CHECKING:
    from torchwise.ide.hints import Hint

_Labels = tuple[int | None, list[tuple[int, int, str]]]
"""A part's version, and the line, column and label of each of its hints."""


class InlayHints:
    def __init__(self, scheduler: Scheduler, refresh: Callable[[], None]) -> None:
        self._scheduler, self._refresh = scheduler, refresh
        self._given: dict[Path, dict[str, _Labels]] = {}
        self._latest: dict[Path, Buffer] = {}
        self._cached: tuple[Checked, dict[str, list[Hint]]] | None = None
        self._task: asyncio.Task[None] | None = None

    def answer(
        self, buffer: Buffer, part: Part, checked: Checked, wanted: types.Range, converter: Converter
    ) -> list[types.InlayHint]:
        found = self._by_part(buffer, checked).get(part.uri, [])
        self._given.setdefault(buffer.document.path, {})[part.uri] = _labels(part, found)
        placed = ((converter.location(hint.span).range.end, hint) for hint in found)
        return [
            types.InlayHint(position, hint.label, types.InlayHintKind.Type, tooltip=_markdown(hint.tooltip))
            for position, hint in placed
            if wanted.start <= position <= wanted.end
        ]

    def analysed(self, buffer: Buffer) -> None:
        if buffer.document.path in self._given:
            self._latest[buffer.document.path] = buffer
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._compare())

    def forget(self, path: Path) -> None:
        self._given.pop(path, None)
        self._latest.pop(path, None)
        self._cached = None

    async def _compare(self) -> None:
        """After an edit to a document the client asks by itself, so only those at the same version count."""
        while self._latest:
            await self._scheduler.idle()
            latest, self._latest = self._latest, {}
            for buffer in latest.values():
                if await self._has_changed(buffer):
                    self._refresh()
                    break

    async def _has_changed(self, buffer: Buffer) -> bool:
        given = self._given.get(buffer.document.path, {})
        parts = [part for part in buffer.parts.values() if part.uri in given and given[part.uri][0] == part.version]
        checked = await self._scheduler.detailed(buffer) if parts else None
        found = self._by_part(buffer, checked) if checked else None
        return found is not None and any(given[part.uri] != _labels(part, found.get(part.uri, [])) for part in parts)

    def _by_part(self, buffer: Buffer, checked: Checked) -> dict[str, list[Hint]]:
        """Each visible cell of a notebook asks in turn, so the last answer is kept."""
        from torchwise.ide.hints import hints

        if self._cached is None or self._cached[0] is not checked:
            self._cached = checked, {}
            for hint in hints(checked.analysis):
                self._cached[1].setdefault(buffer.part_at(hint.span.line)[0].uri, []).append(hint)
        return self._cached[1]


def _labels(part: Part, found: list[Hint]) -> _Labels:
    return part.version, [(hint.span.end_line - part.first_line, hint.span.end_column, hint.label) for hint in found]


def _markdown(text: str) -> types.MarkupContent | None:
    return types.MarkupContent(types.MarkupKind.Markdown, text) if text else None
