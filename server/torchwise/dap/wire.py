"""The framing of the Debug Adapter Protocol."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import IO, Any

Message = dict[str, Any]

MAX_MESSAGE = 256_000_000
_LENGTH = re.compile(rb"content-length[ \t]*:[ \t]*([0-9]{1,18})\s*$", re.IGNORECASE)


def read_messages(stream: IO[bytes]) -> Iterator[Message]:
    """Until the stream ends. A frame that holds no JSON object is skipped, and so is anything before a header."""
    length = None
    with contextlib.suppress(OSError):
        while line := stream.readline(MAX_MESSAGE):
            if header := _LENGTH.search(line[-100:]):
                length = int(header[1]) if int(header[1]) <= MAX_MESSAGE else None
            elif not line.strip() and length is not None:
                body, length = stream.read(length), None
                try:
                    message = json.loads(body)
                except (ValueError, RecursionError):
                    continue
                if isinstance(message, dict):
                    yield message


class Writer:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._sequence = 0

    def send(self, message: Message) -> int:
        """Returns the sequence number given to it. The reader notices if the other side has gone."""
        self._sequence += 1
        body = json.dumps({**message, "seq": self._sequence}).encode()
        with contextlib.suppress(OSError):
            self._stream.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            self._stream.flush()
        return self._sequence
