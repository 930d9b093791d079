"""`torchwise server`."""

from __future__ import annotations

import argparse
import logging
import sys

from torchwise.ide import garbage

_SWITCH_SECONDS = 0.001
"""How long a message waits for the analysis, each time that it passes between threads."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="the only transport; accepted because clients pass it")


def run(args: argparse.Namespace) -> int:
    logging.basicConfig(format="%(name)s: %(message)s", level=logging.ERROR)
    protocol_stream = sys.stdout.buffer
    sys.stdout = sys.stderr  # A stray print must not corrupt the protocol.
    sys.setswitchinterval(_SWITCH_SECONDS)
    with garbage.starting():
        from torchwise.lsp.features import create_server

        server = create_server()
    server.start_io(sys.stdin.buffer, protocol_stream)
    return 0 if server.was_shut_down else 1
