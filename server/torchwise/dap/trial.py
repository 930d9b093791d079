"""One run of the user's code in the user's interpreter, from start to verdict. The adapter and `confirm` share it."""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import json
import math
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any, Protocol

from torchwise.dap.interpreter import find_interpreter
from torchwise.dap.loop import Loop, in_background, serve_connections
from torchwise.dap.options import LaunchError, Options
from torchwise.dap.plan import Plan, Step, make_plan
from torchwise.dap.processes import kill_tree
from torchwise.dap.verdict import Verdict

_BOOT = Path(__file__).parent.parent / "runtime" / "boot.py"
_OUTPUT_LAG = 0.02
"""Seconds for what the program has just printed to arrive ahead of the verdict."""
_ANSWER_TIME = 1.0
"""Seconds that a program which has timed out gets to say where it is."""


class Listener(Protocol):
    def on_output(self, category: str, text: str) -> None:
        """`category` is `stdout`, `stderr`, or `console` for our own words."""

    def on_step(self, step: Step, done: int, total: int) -> None: ...
    def on_line_passed(self) -> None: ...
    def on_verdict(self, verdict: Verdict) -> None: ...
    def on_exit(self, status: int) -> None: ...


class Trial:
    """Every method but the readers runs on the loop's thread."""

    def __init__(self, options: Options, loop: Loop, listener: Listener) -> None:
        self.options = options
        self.plan = Plan()
        self.token = secrets.token_hex(16)
        self.verdict: Verdict | None = None
        self.paused = False
        """While the debugger has the program stopped, its time does not count."""
        self.ended = False
        self._loop, self._listener = loop, listener
        self._resources = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._lifeline: socket.socket | None = None
        self._machine: dict[str, Any] = {"backend": "cuda" if options.device == "cuda" else "simulated"}
        self._line_passed = self._timed_out = self._stopped = False
        self._time_left = options.timeout or math.inf
        self._last_tick = time.monotonic()
        self._step: Step | None = None
        self._notes: set[str] = set()
        self._last_errors = ""

    def start(self, debug: dict[str, Any] | None = None) -> None:
        """Raises `LaunchError`. `close` must follow either way."""
        options = self.options
        python = find_interpreter(options.python)
        if options.device == "cuda" and not options.gpus:
            raise LaunchError("`gpus` is 0, which simulates a machine without a GPU, but the device is `cuda`.")
        if options.cwd is not None and not options.cwd.is_dir():
            raise LaunchError(f"The working directory {options.cwd} does not exist.")
        folder = Path(tempfile.mkdtemp(prefix="torchwise-")).resolve()
        self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
        self.plan = make_plan(options, folder / "sources")
        server = self._resources.enter_context(socket.create_server(("127.0.0.1", 0)))
        plan_file = folder / "plan.json"
        plan_file.write_text(json.dumps(self._instructions(folder, server.getsockname()[1], debug)), encoding="utf-8")
        try:
            self._process = subprocess.Popen(
                [python, str(_BOOT), str(plan_file)],
                cwd=options.cwd or (options.program.parent if options.program.parent.is_dir() else None),
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise LaunchError(f"Cannot start {python}: {error}") from error
        self._note(self.plan.describe(options.program))
        serve_connections(server, self._read_report)
        pipes = {"stdout": self._process.stdout, "stderr": self._process.stderr}
        in_background(self._wait, self._process, [in_background(self._relay, *pipe) for pipe in pipes.items()])

    def _instructions(self, folder: Path, port: int, debug: dict[str, Any] | None) -> dict[str, Any]:
        options, plan = self.options, self.plan
        return {
            "program": str(options.program),
            "script": plan.script,
            "whole_script": plan.script is not None and not plan.left_out,
            "interactive": plan.interactive,
            "files": plan.files,
            "steps": [
                {"file": s.file, "start": s.start, "end": s.end, "only_to_reach_line": s in plan.followers}
                for s in plan.steps + plan.followers
            ],
            "flagged": options.line and plan.target and {"file": plan.target.file, "line": options.line},
            "args": options.args,
            "device": options.device if options.gpus else "simulated",
            "gpus": options.gpus,
            "scratch": str(folder / "saved"),
            "port": port,
            "token": self.token,
            "debug": debug,
        }

    def _environment(self) -> dict[str, str]:
        ours = {"CUDA_LAUNCH_BLOCKING": "1", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
        merged = {"MPLBACKEND": "Agg", **os.environ, **ours, **self.options.env}
        return {name: value for name, value in merged.items() if value is not None}

    def tick(self) -> None:
        """Call this often: it keeps the time limit."""
        now = time.monotonic()
        self._time_left -= 0 if self.paused else now - self._last_tick
        self._last_tick = now
        if self._time_left > 0 or self.ended:
            return
        if self._timed_out or self.verdict is not None or self._lifeline is None:
            self._time_out({})
        else:
            self._timed_out, self._time_left = True, _ANSWER_TIME
            with contextlib.suppress(OSError):
                self._lifeline.sendall(b"?")

    def limit(self, seconds: float) -> None:
        self._time_left = min(self._time_left, seconds)

    def stop(self) -> None:
        """End the run at the user's wish."""
        self._stopped = True
        if self._line_passed:
            self._conclude("passed", f"Line {self.options.line} ran without error before the run was stopped.")
        elif self.options.line is not None and self._process is not None:
            self._conclude("not-reached", f"The run was stopped before line {self.options.line} had run.")
        self._kill()

    def close(self) -> None:
        self._kill()
        if self._process is not None:
            self._process.wait()
        self._resources.close()

    def _kill(self) -> None:
        if self._process is not None and not self.ended:
            kill_tree(self._process)

    def _read_report(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError), connection.makefile("rb") as stream:
            report = json.loads(stream.readline(1 << 24))
            if isinstance(report, dict) and report.pop("token", None) == self.token:
                if report.get("event") in ("verdict", "finished"):
                    time.sleep(_OUTPUT_LAG)
                self._loop.post(self._on_report, report, connection)
                return
        connection.close()

    def _relay(self, category: str, pipe: IO[bytes]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        room = threading.Semaphore(8)  # a program that floods its output waits for the reader
        with pipe:
            while data := os.read(pipe.fileno(), 65536):
                room.acquire()
                self._loop.post(self._on_output, category, decoder.decode(data))
                self._loop.post(room.release)

    def _wait(self, process: subprocess.Popen[bytes], readers: list[threading.Thread]) -> None:
        status = process.wait()
        kill_tree(process)
        for reader in readers:
            reader.join(_ANSWER_TIME)
        self._loop.post(self._on_exit, status)

    def _on_output(self, category: str, text: str) -> None:
        text = self.plan.with_users_paths(text)
        if category == "stderr":
            self._last_errors = (self._last_errors + text)[-4000:]
        self._listener.on_output(category, text)

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._listener.on_output("console", text + "\n")

    def _on_report(self, report: dict[str, Any], connection: socket.socket) -> None:
        event = report.pop("event")
        if event == "lifeline":
            self._lifeline = self._resources.enter_context(connection)
            return
        with connection:  # closing it lets the program go on
            if event == "backend":
                self._machine = report
                card = report["card"]
                self._note(f"Using {report['device']} ({card})." if card else "Using simulated CUDA.")
            elif event == "note":
                self._note(report["text"])
            elif event == "step":
                steps = self.plan.steps + self.plan.followers
                self._step = steps[report["index"]]
                self._listener.on_step(self._step, report["index"], len(steps))
                for command in self._step.skipped_commands:
                    self._note(f"Not run: {command}")
            elif event == "linePassed" and not self._line_passed:
                self._line_passed = True
                if self.verdict is None:
                    self._listener.on_line_passed()
            elif event == "position":
                self._time_out(report)
            elif event == "verdict":
                self._decide(Verdict(**{**self._machine, "path": str(self.options.program), **report}))
            elif event == "finished":
                self._finish(report["line_has_code"])

    def _finish(self, line_has_code: bool) -> None:
        line, target = self.options.line, self.plan.target
        if line is None:
            what = f"Cell {target.number}" if target and target.number else self.options.program.name
            self._conclude("passed", f"{what} ran without error.")
        elif self._line_passed:
            self._conclude("passed", f"Line {line} ran without error.")
        elif line_has_code:
            self._conclude("not-reached", f"Line {line} never ran, which refutes nothing.")
        else:
            self._conclude("not-reached", f"Line {line} holds no code that was run, which refutes nothing.")

    def _time_out(self, position: dict[str, Any]) -> None:
        cell = f" in cell {self._step.number}" if self._step and self._step.number else ""
        passed = f" Line {self.options.line} had run without error." if self._line_passed else ""
        self._conclude("timeout", f"Still running{cell} after {self.options.timeout:g} s.{passed}", **position)
        self._time_left = math.inf
        self._kill()

    def _on_exit(self, status: int) -> None:
        self.ended = True
        if not self._stopped:
            self._conclude("error", self._describe_crash(status), line=None)
        self._listener.on_exit(status)

    def _describe_crash(self, status: int) -> str:
        if status < 0:
            how = f"crashed (signal {-status}: {signal.strsignal(-status)})"
        else:
            how = f"exited with status {status}"
        if self._step is not None:
            cell = f" in cell {self._step.number}" if self._step.number else ""
            hint = " It may have run out of memory." if status == -9 else ""
            return f"Python {how}{cell}, before the run had finished.{hint}"
        said = self._last_errors.strip().splitlines()[-1:]
        return f"The interpreter {how} before it ran any code" + (f": {said[0]}" if said else ".")

    def _conclude(self, verdict: str, message: str, **place: Any) -> None:
        """A verdict about the flagged line or the chosen cell, unless `place` says otherwise."""
        target = self.plan.target
        about = self.plan.files[target.file] if target else {"path": str(self.options.program)}
        base = Verdict(verdict=verdict, message=message, line=self.options.line, **about, **self._machine)
        self._decide(dataclasses.replace(base, **place))

    def _decide(self, verdict: Verdict) -> None:
        if self.verdict is None:
            self.verdict = verdict
            self._listener.on_verdict(verdict)
