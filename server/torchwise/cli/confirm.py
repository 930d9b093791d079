"""`torchwise confirm`: run a file or a cell, and say whether it fails as a finding predicts."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from torchwise.dap.loop import Loop, exiting_on_sigterm
from torchwise.dap.options import DEFAULT_TIMEOUT, DEVICES, EARLIER_CELLS, LaunchError, Options, parse_options
from torchwise.dap.plan import Step
from torchwise.dap.trial import Trial
from torchwise.dap.verdict import Verdict

_WIND_DOWN = 3.0
"""Seconds that the program gets, once the verdict is known, to run its `finally` blocks and exit."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a script or a notebook; it is run, with its side effects")
    add("--line", type=int, metavar="N", help="the flagged line; in a notebook, it counts within --cell")
    add("--cell", type=int, metavar="N", help="the cell to run, from 1 (default: that of --line, else the whole file)")
    add("--earlier-cells", choices=EARLIER_CELLS, default="needed", help="which to run first (default: needed)")
    add("--device", choices=DEVICES, default="auto", help="auto takes real CUDA if the interpreter has it")
    add("--gpus", type=int, default=1, metavar="N", help="simulated GPUs; 0 is a machine without one (default: 1)")
    add("--python", metavar="PATH", help="the interpreter, which needs only torch")
    add("--timeout", type=float, metavar="SECONDS", help=f"0 is no limit (default: {DEFAULT_TIMEOUT:g})")
    add("--output-format", choices=("full", "json"), default="full")
    add("--args", nargs=argparse.REMAINDER, help="all that follows is the program's own arguments")


def run(args: argparse.Namespace) -> int:
    launch = {**vars(args), "program": args.file, "earlierCells": args.earlier_cells}
    if not args.file.endswith(".ipynb"):  # as `python FILE` would; a notebook runs in its own folder
        launch["cwd"] = os.getcwd()
    try:
        verdict = confirm(parse_options(launch))
    except LaunchError as error:
        verdict = Verdict("error", "cuda" if args.device == "cuda" else "simulated", args.file, str(error))
    path = _as_typed(verdict.path, args.file)
    if args.output_format == "json":
        print(json.dumps({**verdict.to_json(), "path": path}, indent=2))
    else:
        print(verdict.to_text(path))
    return verdict.exit_status


def _as_typed(path: str, typed: str) -> str:
    """Relative to the working directory, unless it lies outside or the user typed an absolute path."""
    inside = Path(path).is_relative_to(Path.cwd()) and not os.path.isabs(typed)
    return Path(path).relative_to(Path.cwd()).as_posix() if inside else path


def confirm(options: Options) -> Verdict:
    loop = Loop()
    trial = Trial(options, loop, _Terminal())
    with exiting_on_sigterm():
        try:
            trial.start()
            while not trial.ended:
                loop.turn()
                if trial.verdict is not None:
                    trial.limit(_WIND_DOWN)
                trial.tick()
        except KeyboardInterrupt:
            trial.stop()
            if trial.verdict is None:
                raise
        finally:
            trial.close()
    assert trial.verdict is not None
    return trial.verdict


class _Terminal:
    """Everything goes to stderr, so that stdout holds the verdict alone."""

    def on_output(self, category: str, text: str) -> None:
        print("torchwise: " * (category == "console") + text, end="", file=sys.stderr, flush=True)

    def on_step(self, step: Step, done: int, total: int) -> None:
        if step.number is not None:
            self.on_output("console", f"Cell {step.number} ({done + 1} of {total})\n")

    def on_line_passed(self) -> None:
        self.on_output("console", "The line has run without error. Press Ctrl+C to stop here.\n")

    def on_verdict(self, verdict: Verdict) -> None:
        pass

    def on_exit(self, status: int) -> None:
        pass
