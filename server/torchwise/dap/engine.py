"""The connection to debugpy's engine inside the user's process.

The engine speaks DAP itself. debugpy's own adapter and launcher would add two processes and their start-up time.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import socket
from collections.abc import Callable
from typing import Any

from torchwise.dap.loop import Loop, serve_connections
from torchwise.dap.options import LaunchError
from torchwise.dap.wire import Message, Writer, read_messages

Handler = Callable[[Message], None]


class Engine:
    def __init__(self, loop: Loop, token: str, on_ready: Callable[[], None], on_event: Handler) -> None:
        spec = importlib.util.find_spec("debugpy")
        if spec is None or spec.origin is None:
            raise LaunchError("debugpy is missing from torchwise's own environment. Reinstall torchwise.")
        self._loop, self._token, self._on_ready, self._on_event = loop, token, on_ready, on_event
        self._sockets = contextlib.ExitStack()
        server = self._sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = {"folder": os.path.dirname(spec.origin), "port": server.getsockname()[1]}
        """What the runtime needs to connect."""
        self._writer: Writer | None = None
        self._waiting: dict[int, Handler] = {}
        serve_connections(server, self._serve)

    @property
    def connected(self) -> bool:
        return self._writer is not None

    def request(self, command: str, arguments: Any, on_response: Handler) -> None:
        assert self._writer is not None
        self._waiting[self._writer.send({"type": "request", "command": command, "arguments": arguments})] = on_response

    def close(self) -> None:
        self._writer = None
        waiting, self._waiting = self._waiting, {}
        for handler in waiting.values():
            handler({"success": False, "message": "The program has ended."})
        self._sockets.close()

    def _serve(self, connection: socket.socket) -> None:
        """Any local process can connect, so the engine must first show the run's token."""
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as incoming:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            writer, messages = Writer(connection.makefile("wb")), read_messages(incoming)
            writer.send({"type": "request", "command": "pydevdAuthorize", "arguments": {}})
            answer = next((message for message in messages if message.get("type") == "response"), {})
            if answer.get("body") == {"clientAccessToken": self._token}:
                self._loop.post(self._connect, writer)
                for message in messages:
                    self._loop.post(self._receive, message)

    def _connect(self, writer: Writer) -> None:
        self._writer = writer
        self._on_ready()

    def _receive(self, message: Message) -> None:
        if message.get("type") == "event":
            self._on_event(message)
        elif handler := self._waiting.pop(message.get("request_seq", 0), None):
            handler(message)
