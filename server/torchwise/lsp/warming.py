"""Records hover facts and reads signatures while the user pauses, so that a hover need not wait for them."""

from __future__ import annotations

import asyncio
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from torchwise.lsp.scheduler import Result, Scheduler

if TYPE_CHECKING:
    from torchwise.ide.cards import Signatures

_FIRST_DELAY_SECONDS = 1.0


class Warmer:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._preparing: dict[Path, asyncio.Task[None]] = {}
        """One for each open file that has been analysed."""
        self._renewing: dict[Path, asyncio.Task[None]] = {}

    @cached_property
    def signatures(self) -> Signatures:
        from torchwise.ide.cards import Signatures

        return Signatures()

    def analysed(self, result: Result) -> None:
        path = result.buffer.document.path
        if path not in self._preparing:
            self._preparing[path] = asyncio.create_task(self._prepare(path))
        elif result.is_large and path not in self._renewing:
            self._renewing[path] = asyncio.create_task(self._renew(path))

    def forget(self, path: Path) -> None:
        if task := self._preparing.pop(path, None):
            task.cancel()

    def close(self) -> None:
        if "signatures" in vars(self):
            self.signatures.close()

    async def _prepare(self, path: Path) -> None:
        """Tries until no edit comes between. A name with a written card needs no signature."""
        await asyncio.sleep(_FIRST_DELAY_SECONDS)
        buffer = checked = None
        while checked is None and buffer is not self._scheduler.buffers[path]:
            await self._scheduler.idle()
            checked = await self._scheduler.detailed(buffer := self._scheduler.buffers[path])
        if checked is not None:
            from torchwise.ide.cards import cards

            names = (use.name for use in checked.analysis.apis if use.name not in cards())
            self.signatures.load(names, checked.analysis.site_packages)

    async def _renew(self, path: Path) -> None:
        """Until this is done, a hover in a large file shows what was known before the edit."""
        await self._scheduler.idle()
        del self._renewing[path]
        if buffer := self._scheduler.buffers.get(path):
            await self._scheduler.detailed(buffer)
