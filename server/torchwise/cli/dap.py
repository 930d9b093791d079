"""`torchwise dap`: the debug adapter on stdio."""

from __future__ import annotations

import argparse
import os
import sys

from torchwise.dap.adapter import serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none: a run is described by the `launch` request."""


def run(args: argparse.Namespace) -> int:
    # A stream of its own: Python aborts at exit if a thread is still reading `sys.stdin`.
    serve(os.fdopen(os.dup(sys.stdin.fileno()), "rb"), sys.stdout.buffer)
    return 0
