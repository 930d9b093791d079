"""`torchwise doctor`."""

from __future__ import annotations

import argparse
import json
import math
import sys

from torchwise.dap.interpreter import find_interpreter
from torchwise.dap.loop import exiting_on_sigterm
from torchwise.dap.options import LaunchError
from torchwise.ide.doctor.examining import DEFAULT_TIMEOUT, examine
from torchwise.ide.doctor.rendering import as_json, as_markdown, as_text
from torchwise.ide.doctor.report import Report
from torchwise.project.discovery import absolute

_EXIT_STATUS = {"healthy": 0, "problems": 1, "failed": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--python", metavar="PATH", help="an interpreter, or an environment's folder (default: the active one)")
    add("--timeout", type=_seconds, default=DEFAULT_TIMEOUT, metavar="SECONDS", help=f"default: {DEFAULT_TIMEOUT:g}")
    add("--output-format", choices=("full", "json", "markdown"), default="full", help="default: full")
    parser.epilog = "Exit status: 0 healthy, 1 problems, 2 could not run."


def run(args: argparse.Namespace) -> int:
    here = absolute(".")
    try:
        python = find_interpreter(args.python)
    except LaunchError as error:
        report = Report(args.python, failure=str(error))
    else:
        if sys.stderr.isatty():
            print("Importing torch...", file=sys.stderr)
        with exiting_on_sigterm():
            report = examine(python, here, timeout=args.timeout)
    if args.output_format == "json":
        print(json.dumps(as_json(report), indent=2))
    elif args.output_format == "markdown":
        print(as_markdown(report), end="")
    elif report.status == "failed":
        print(f"torchwise: {as_text(report)}", end="", file=sys.stderr)
    else:
        print(as_text(report), end="")
    return _EXIT_STATUS[report.status]


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")
    return seconds
