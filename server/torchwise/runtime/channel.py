"""Reports to the process that started the run, as lines of JSON on a loopback socket."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import sys
import threading
from typing import Any

from . import places


class Channel:
    def __init__(self, port: int, token: str) -> None:
        self._address = ("127.0.0.1", port)
        self._token = token
        self._noted: set[str] = set()

    def send(self, event: str, **body: Any) -> None:
        """Returns once the report has been acted on. A connection for each keeps threads and forks apart."""
        with contextlib.suppress(OSError), self._open(event, body) as connection:
            connection.recv(1)

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.send("note", text=text)

    def hold_lifeline(self) -> None:
        """Say where the program is when asked, and end it if whoever started it goes away."""
        thread = threading.Thread(target=self._answer, args=(self._open("lifeline", {}),), daemon=True)
        vars(thread).update(is_pydev_daemon_thread=True, pydev_do_not_trace=True)
        thread.start()

    def _open(self, event: str, body: dict[str, Any]) -> socket.socket:
        connection = socket.socket()
        connection.settimeout(None)
        connection.connect(self._address)
        connection.sendall(json.dumps({"token": self._token, "event": event, **body}).encode() + b"\n")
        return connection

    def _answer(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while connection.recv(1):
                frame = sys._current_frames().get(threading.main_thread().ident or 0)
                self.send("position", **places.locate(places.place_of(places.user_frame(frame))))
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)
