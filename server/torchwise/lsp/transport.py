"""Frames on standard input, read until the editor closes it or dies."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import BinaryIO

_LENGTH = re.compile(rb"content-length:[ \t]*([0-9]{1,9})\s*\Z", re.IGNORECASE)
_POLL_SECONDS = 1.0


def frames(stream: BinaryIO) -> Iterator[bytes]:
    """The body after a bad header has no line end, so the next header is looked for at the end of every line."""
    length = None
    with contextlib.suppress(OSError):
        while line := stream.readline():
            if header := _LENGTH.search(line):
                length = int(header[1])
            elif length is not None and not line.strip():
                body = stream.read(length)
                if len(body) < length:
                    return
                yield body
                length = None


async def listen(descriptor: int, receive: Callable[[bytes], None], editor: Callable[[], int | None]) -> None:
    """Pass on each frame. Returns when the input ends, the process `editor()` is gone, or we are told to stop."""
    loop = asyncio.get_running_loop()
    inbox: asyncio.Queue[bytes | None] = asyncio.Queue()

    def read() -> None:
        # A reader of its own, as Python aborts at exit if a thread still holds the lock of `sys.stdin`.
        with open(descriptor, "rb", closefd=False) as stream, contextlib.suppress(RuntimeError):
            for body in frames(stream):
                loop.call_soon_threadsafe(inbox.put_nowait, body)
            loop.call_soon_threadsafe(inbox.put_nowait, None)

    async def watch() -> None:
        while (pid := editor()) is None or is_alive(pid):
            await asyncio.sleep(_POLL_SECONDS)
        inbox.put_nowait(None)

    threading.Thread(target=read, name="torchwise-input", daemon=True).start()
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, inbox.put_nowait, None)
    watcher = loop.create_task(watch())
    try:
        while (body := await inbox.get()) is not None:
            receive(body)
            await asyncio.sleep(0)  # Its handler starts before the next message can change the documents.
    finally:
        watcher.cancel()


def is_alive(pid: int) -> bool:
    if sys.platform == "win32":  # There, `os.kill` has no harmless signal.
        import ctypes

        synchronize, timed_out, access_denied = 0x100000, 0x102, 5
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.OpenProcess.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(kernel.OpenProcess(synchronize, False, pid))
        if not handle:
            return ctypes.get_last_error() == access_denied
        running: bool = kernel.WaitForSingleObject(handle, 0) == timed_out
        kernel.CloseHandle(handle)
        return running
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    except (OSError, OverflowError):
        return False
    return True
