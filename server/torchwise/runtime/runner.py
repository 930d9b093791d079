"""One run from start to verdict. Nothing that imports torch is imported until the program is known to compile."""

from __future__ import annotations

import faulthandler
import json
import os
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Any

from . import places
from .channel import Channel
from .patches import Patches
from .program import Program, import_unsaved

if TYPE_CHECKING:
    from .debugger import Debugger
    from .failures import Failure


class CannotRun(Exception):
    """The message tells the user what to change."""


def main(plan_path: str) -> None:
    run = Run(plan_path)
    run.channel.hold_lifeline()
    faulthandler.enable()
    try:
        program = Program(run.plan, lambda: run.channel.send("linePassed"))
        run.choose_backend()
    except SyntaxError as error:
        place = (error.filename or run.plan["steps"][0]["file"], error.lineno or 1)
        run.channel.send("verdict", verdict="error", message=f"SyntaxError: {error.msg}", **places.locate(place))
        sys.exit(1)
    except CannotRun as error:
        run.channel.send("verdict", verdict="error", message=str(error))
        sys.exit(1)
    run.install()
    sys.exit(run.execute(program))


def join(plan_path: str) -> None:
    """Set a spawned process up like its parent."""
    run = Run(plan_path)
    run.cards = json.loads(os.environ.get("TORCHWISE_CARDS", "[]"))
    run.install()


class Run:
    def __init__(self, plan_path: str) -> None:
        with open(plan_path, encoding="utf-8") as file:
            self.plan: dict[str, Any] = {**json.load(file), "path": plan_path}
        places.files.update(self.plan["files"])
        self.channel = Channel(self.plan["port"], self.plan["token"])
        self.cards: list[str] = []
        """The real GPUs in use; none when simulating."""
        self._patches = Patches()
        self._debugger: Debugger | None = None
        self._failed = False
        self._passed_over: Failure | None = None

    def choose_backend(self) -> None:
        try:
            import torch
        except Exception as error:
            absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
            problem = "torch is not installed in" if absent else f"`import torch` failed ({error}) in"
            raise CannotRun(f"{problem} {sys.executable}. Choose an interpreter that has a working torch.") from error
        from . import real, requirements

        device = self.plan["device"]
        self.cards = [] if device == "simulated" else real.find_cards()
        if device == "cuda" and not self.cards:
            reason = "finds no usable GPU" if real.built_for_gpus() else "is built without CUDA"
            raise CannotRun(
                f"The device is set to `cuda`, but torch {torch.__version__} in {sys.executable} {reason}. "
                "Set it to `auto` or `simulated` to run without a GPU."
            )
        lacking = requirements.missing(simulated=not self.cards)
        if lacking:
            raise CannotRun(
                f"torch {torch.__version__} lacks {', '.join(lacking)}, so no verdict could be trusted. "
                "Use torch 2.5 or later; if this one is later, update torchwise."
            )
        os.environ["TORCHWISE_CARDS"] = json.dumps(self.cards)
        self.channel.send("backend", backend="cuda" if self.cards else "simulated", **self._device([]))

    def install(self) -> None:
        from .children import follow_children
        from .failures import Judge
        from .scratch import Scratch
        from .watch import Watch

        self._judge = Judge(self._report, self.channel.note)
        import_unsaved(self._patches, self.plan["files"])
        follow_children(self._patches, self.plan, self.channel.note)
        if self.cards:
            Watch(self._judge).install(self._patches)
        else:
            from .simulated.simulator import Simulator

            Simulator(self._judge, self.plan["gpus"]).install(self._patches)
        Scratch(self.plan["scratch"], self.channel.note).install(self._patches)

    def execute(self, program: Program) -> int:
        """Run the cells, send the verdict, and return the exit status."""
        from . import real

        if self.plan["debug"]:
            from .debugger import Debugger

            self._debugger = Debugger(**self.plan["debug"], token=self.plan["token"])
        self._patches.wrap(threading, "excepthook", self._thread_failed)
        program.become_main()
        process = os.getpid()
        try:
            for index, (step, code) in enumerate(zip(self.plan["steps"], program.codes, strict=True)):
                if step["only_to_reach_line"] and program.has_passed:
                    break
                self.channel.send("step", index=index)
                program.run(code)
                self._judge.settle()
            self._join_threads()
            if self.cards:
                real.wait_for_kernels()
        except BaseException as error:
            if os.getpid() != process:
                raise
            if not (isinstance(error, SystemExit) and error.code in (0, None)):
                self._print(error)
                self._judge.uncaught(error)
                if self._debugger and self._passed_over and self._passed_over.error is error:
                    self._debugger.stop_at(self._passed_over)
                return 1
        self._judge.settle()
        self.channel.send("finished", line_has_code=program.line_has_code)
        return 0

    def _join_threads(self) -> None:
        """A thread may still fail. Idle pools end only at shutdown, so they are not waited for."""
        for thread in threading.enumerate():
            pooled = getattr(getattr(thread, "_target", None), "__module__", "").startswith("concurrent.")
            pooled = pooled or type(thread).__module__.startswith("concurrent.")
            if not (thread.daemon or pooled or thread is threading.current_thread()):
                thread.join()

    def _thread_failed(self, _: Any, raised: threading.ExceptHookArgs) -> None:
        if raised.exc_value is not None and not isinstance(raised.exc_value, SystemExit):
            self._print(raised.exc_value)
            self._judge.uncaught(raised.exc_value)

    def _report(self, failure: Failure) -> None:
        # A caught mismatch in a loop would stop the debugger on every pass.
        if self._failed and failure.verdict != "error":
            self._passed_over = failure
            return
        self._failed = True
        self.channel.send(
            "verdict",
            verdict=failure.verdict,
            message=failure.message,
            tensors=failure.tensors,
            related=[{**places.locate(place), "message": text} for place, text in failure.related if place],
            **places.locate(failure.place),
            **self._device(failure.tensors),
        )
        if self._debugger is not None:
            self._debugger.stop_at(failure)

    def _device(self, tensors: list[dict[str, Any]]) -> dict[str, str | None]:
        from . import real

        first = "cuda:0" if self.cards or self.plan["gpus"] else "cpu"
        device = next((tensor["device"] for tensor in tensors if tensor["device"].startswith("cuda")), first)
        return {"device": device, "card": real.card_of(device, self.cards) if self.cards else None}

    def _print(self, error: BaseException) -> None:
        """Print the traceback as Python would, less our own frames."""
        report = traceback.TracebackException.from_exception(error)
        part: traceback.TracebackException | None = report
        while part is not None:
            ours = [i for i, frame in enumerate(part.stack) if frame.filename.startswith(places.RUNTIME)]
            relays = {i for i in range(len(part.stack)) if part.stack[i].name == "handle_torch_function"}
            part.stack[:] = [frame for i, frame in enumerate(part.stack) if i not in ours and i not in relays]
            part = part.__cause__ or part.__context__
        print("".join(report.format()), end="", file=sys.stderr, flush=True)
