"""`torchwise explain`."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from torchwise.ide.catalog import ALL_RULES, code_prefix, find_rule, titled_page, unknown_rule

if TYPE_CHECKING:
    from torchwise.ide.errors.explanation import Explanation

_MAX_INPUT = 256 * 1024 * 1024
_SEARCH_SECONDS = 20
_EXIT_STATUS = {"known": 0, "unknown": 1, "unreadable": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rule",
        nargs="?",
        default="ALL",
        metavar="RULE",
        help="a code or name; a family lists its rules; - reads a traceback from stdin",
    )
    parser.add_argument("--output-format", choices=("full", "json"), default="full", help="for - (default: full)")
    parser.epilog = "Exit status with -: 0 explained, 1 unknown error, 2 nothing to read."


def run(args: argparse.Namespace) -> int:
    if args.rule == "-":
        return _explain_error(args.output_format)
    if args.output_format == "json":
        print("torchwise: --output-format json is for `torchwise explain -`.", file=sys.stderr)
        return 2
    if rule := find_rule(args.rule):
        print(titled_page(rule), end="")
        return 0
    prefix = code_prefix(args.rule)
    if prefix is None:
        if len(args.rule.split()) > 1 or os.path.isfile(args.rule):
            print("torchwise: to explain an error, give it on stdin: `torchwise explain - < FILE`.", file=sys.stderr)
            return 2
        print(f"torchwise: {unknown_rule(args.rule)}. `torchwise explain` lists the rules.", file=sys.stderr)
        return 2
    listed = [f"{rule.code}  {rule.name}" for rule in ALL_RULES if rule.code.startswith(prefix)]
    print("\n".join(listed) or f"No rule's code starts with {prefix}.")
    return 0


def _explain_error(output_format: str) -> int:
    from torchwise.ide.errors import cleaning, rendering

    try:
        data = _read_stdin()
    except OSError as error:
        print(f"torchwise: cannot read stdin: {error.strerror or error}", file=sys.stderr)
        return 2
    here = Path.cwd()
    explanation = _explanation(cleaning.decode(data), here)
    if output_format == "json":
        print(json.dumps(rendering.as_json(explanation, here), indent=2))
    elif explanation.status == "unreadable":
        print(f"torchwise: {explanation.cause}", file=sys.stderr)
    else:
        print(rendering.as_text(explanation, here), end="")
    return _EXIT_STATUS[explanation.status]


def _explanation(text: str, here: Path) -> Explanation:
    """Looking for findings can take long in a vast folder, and the rest of the answer does not wait for that."""
    from torchwise.ide.errors.explaining import explain
    from torchwise.ide.stack import start_deep_thread
    from torchwise.ide.workspace import Options, Workspace
    from torchwise.project.discovery import project_root

    folders = tuple(dict.fromkeys((here, project_root(here / "_", (here,)))))
    found: list[Explanation] = []
    thread = start_deep_thread(lambda: found.append(explain(text, Workspace(Options(folders)), folders)))
    deadline = time.monotonic() + _SEARCH_SECONDS
    while thread.is_alive() and time.monotonic() < deadline:
        thread.join(0.2)  # An endless wait would not hear Ctrl+C on Windows.
    if found:
        return found[0]
    explanation = explain(text, None, folders)
    note = "The search for findings did not finish. `torchwise check` makes a full one."
    return replace(explanation, notes=(*explanation.notes, note))


def _read_stdin() -> bytes:
    if sys.stdin is None:
        return b""
    if sys.stdin.isatty():
        keys = "Ctrl+Z and Enter" if sys.platform == "win32" else "Ctrl+D"
        print(f"Paste the traceback, then press {keys} on an empty line.", file=sys.stderr)
    data = sys.stdin.buffer.read(_MAX_INPUT)
    if len(data) == _MAX_INPUT:
        print(f"torchwise: only the first {_MAX_INPUT >> 20} MiB were read. Use `tail` for the end.", file=sys.stderr)
    return data
