"""The debug session. It starts and ends the run and reports its verdict; all else goes to debugpy's engine."""

from __future__ import annotations

import re
from pathlib import Path
from typing import IO, Any

from torchwise.dap.engine import Engine
from torchwise.dap.loop import Loop, exiting_on_sigterm, in_background
from torchwise.dap.options import LaunchError, parse_options
from torchwise.dap.plan import Plan, Step
from torchwise.dap.requests import RELAYED, argument_problem
from torchwise.dap.sources import Sources
from torchwise.dap.trial import Trial
from torchwise.dap.verdict import Verdict
from torchwise.dap.wire import Message, Writer, read_messages

_CAPABILITIES = {
    **dict.fromkeys(
        (
            "supportsClipboardContext",
            "supportsCompletionsRequest",
            "supportsConditionalBreakpoints",
            "supportsConfigurationDoneRequest",
            "supportsDelayedStackTraceLoading",
            "supportsEvaluateForHovers",
            "supportsExceptionInfoRequest",
            "supportsFunctionBreakpoints",
            "supportsHitConditionalBreakpoints",
            "supportsLogPoints",
            "supportsSetExpression",
            "supportsSetVariable",
            "supportsTerminateRequest",
            "supportsValueFormattingOptions",
        ),
        True,
    ),
    "exceptionBreakpointFilters": [{"filter": "raised", "label": "Raised Exceptions", "default": False}],
}
_RESUMING = {"continue", "next", "stepIn", "stepOut"}
_RELAYED_EVENTS = {"breakpoint", "continued", "output", "process", "stopped", "thread"}
_ENGINE_SETTINGS = ("justMyCode", "showReturnValue", "variablePresentation")
_RUNTIME = Path(__file__).parent.parent / "runtime"
_PROGRESS = "torchwise/run"


def serve(incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    loop = Loop()
    session = Session(loop, Writer(outgoing))

    def read() -> None:
        try:
            for message in read_messages(incoming):
                loop.post(session.on_request, message)
        finally:
            loop.post(session.finish)

    in_background(read)
    with exiting_on_sigterm():
        try:
            while not session.finished:
                loop.turn()
                session.tick()
        finally:
            session.close()


class Session:
    def __init__(self, loop: Loop, client: Writer) -> None:
        self.finished = False
        self._loop, self._client = loop, client
        self._client_traits: Message = {}
        self._trial: Trial | None = None
        self._engine: Engine | None = None
        self._sources = Sources(Plan())
        self._launch: Message | None = None
        """The `launch` request, until it is answered."""
        self._early: list[Message] = []
        """Requests that came before the engine was ready."""
        self._in_progress = False

    def tick(self) -> None:
        if self._trial is not None:
            self._trial.tick()

    def finish(self) -> None:
        self.finished = True

    def close(self) -> None:
        if self._trial is not None:
            self._trial.close()
        if self._engine is not None:
            self._engine.close()

    def _event(self, name: str, **body: Any) -> None:
        self._client.send({"type": "event", "event": name, "body": body})

    def _respond(self, request: Message, **fields: Any) -> None:
        command = request["command"] if isinstance(request.get("command"), str) else ""
        about = {"type": "response", "request_seq": request.get("seq"), "command": command}
        self._client.send({"success": True, **fields, **about})

    def _refuse(self, request: Message, message: str, show: bool = False) -> None:
        error = {"id": 1, "format": "{_text}", "variables": {"_text": message}, "showUser": show}
        self._respond(request, success=False, message=message, body={"error": error})

    def on_request(self, request: Message) -> None:
        """A request that we cannot make sense of is refused, and the session goes on."""
        if request.get("type") != "request" or type(request.get("seq")) is not int:
            return
        try:
            self._dispatch(request)
        except Exception as error:
            self._refuse(request, f"This request could not be handled: {type(error).__name__}: {error}")

    def _dispatch(self, request: Message) -> None:
        command, arguments = str(request.get("command")), request.get("arguments") or {}
        if not isinstance(arguments, dict):
            self._refuse(request, "`arguments` must be an object.")
        elif command == "initialize":
            self._client_traits = arguments
            self._respond(request, body=_CAPABILITIES)
        elif command == "launch":
            self._start(request, arguments)
        elif command in ("terminate", "disconnect"):
            self._stop(request)
        elif command not in RELAYED:
            self._refuse(request, f"torchwise does not support `{command}`.")
        elif self._engine is not None and self._launch is not None:
            self._early.append(request)
        elif self._engine is not None and self._engine.connected:
            self._relay(self._engine, request, arguments)
        elif command == "threads":
            self._respond(request, body={"threads": []})
        elif command == "configurationDone":
            self._respond(request)
        else:
            self._refuse(request, "No program is being debugged.")

    def _start(self, request: Message, arguments: Message) -> None:
        if self._trial is not None:
            self._refuse(request, "This session has already been launched.")
            return
        try:
            self._trial = trial = Trial(parse_options(arguments), self._loop, self)
            if not arguments.get("noDebug"):
                self._engine = Engine(self._loop, trial.token, lambda: self._configure(arguments), self._on_event)
            trial.start(self._engine.address if self._engine else None)
        except (LaunchError, OSError, ValueError) as error:
            self.close()
            self._trial = self._engine = None
            self._refuse(request, str(error), show=True)
            return
        self._launch, self._sources = request, Sources(trial.plan)
        if self._client_traits.get("supportsProgressReporting"):
            self._in_progress = True
            self._event("progressStart", progressId=_PROGRESS, title="torchwise", message="Importing torch")

    def _configure(self, launch: Message) -> None:
        engine = self._engine
        assert engine is not None
        settings = {
            "variablePresentation": {"special": "hide"},
            **{key: launch[key] for key in _ENGINE_SETTINGS if key in launch},
            "rules": [{"path": re.sub(r"[\[*?]", "?", str(_RUNTIME / "_"))[:-1] + "**", "include": False}],
            "isOutputRedirected": True,
        }

        def launched(_: Message) -> None:
            if engine.connected:
                self._answer_launch()
                self._event("initialized")
                early, self._early = self._early, []
                for request in early:
                    self.on_request(request)

        engine.request("initialize", {"adapterID": "torchwise"}, lambda _: None)
        engine.request("launch", settings, launched)

    def _answer_launch(self) -> None:
        if self._launch is not None:
            self._respond(self._launch)
            self._launch = None

    def _stop(self, request: Message) -> None:
        if self._trial is not None and not self._trial.ended:
            self._trial.stop()
            while not self._trial.ended:
                self._loop.turn()
        self._respond(request)
        if request["command"] == "disconnect":
            self.finish()

    def _relay(self, engine: Engine, request: Message, arguments: Message) -> None:
        command, arguments = request["command"], self._sources.to_engine(arguments)
        if problem := argument_problem(command, arguments):
            self._refuse(request, problem)
            return
        if command == "setBreakpoints":
            arguments = {**arguments, "breakpoints": arguments.get("breakpoints") or []}
        if command == "setExceptionBreakpoints":  # the runtime itself stops at whatever ends the run
            filters = arguments.get("filters")
            arguments = {"filters": ["raised"] if isinstance(filters, list) and "raised" in filters else []}
        if command in _RESUMING and self._trial is not None:
            self._trial.paused = False

        def answer(response: Message) -> None:
            if command == "setBreakpoints" and response["success"]:
                for point in response["body"]["breakpoints"]:
                    if reason := self._sources.why_never_hit(arguments["source"]["path"], point.get("line", 0)):
                        point.update(verified=False, message=reason)
            if command == "exceptionInfo":
                response = self._sources.text_to_client(response)
            self._respond(request, **self._sources.to_client(response))

        engine.request(command, arguments, answer)

    def _on_event(self, message: Message) -> None:
        name, body = message["event"], message.get("body") or {}
        assert self._trial is not None
        if name not in _RELAYED_EVENTS or self._trial.ended or body.get("category") == "telemetry":
            return
        if name in ("stopped", "continued"):
            self._trial.paused = name == "stopped"
        if name == "process":
            body["name"] = str(self._trial.options.program)
        self._client.send({"type": "event", "event": name, "body": self._sources.to_client(body)})

    def _end_progress(self) -> None:
        if self._in_progress:
            self._in_progress = False
            self._event("progressEnd", progressId=_PROGRESS)

    def on_output(self, category: str, text: str) -> None:
        self._event("output", category=category, output=text)

    def on_step(self, step: Step, done: int, total: int) -> None:
        self._answer_launch()
        doing = "Running" if step.number is None else f"Cell {step.number} ({done + 1} of {total})"
        if step.number is not None:
            self.on_output("console", doing + "\n")
        if self._in_progress:
            self._event("progressUpdate", progressId=_PROGRESS, message=doing, percentage=100 * done // total)

    def on_line_passed(self) -> None:
        assert self._trial is not None and self._trial.plan.target is not None
        place = self._trial.plan.files[self._trial.plan.target.file]
        self._event("torchwise/linePassed", **place, line=self._trial.options.line)

    def on_verdict(self, verdict: Verdict) -> None:
        self._end_progress()
        self.on_output("console", verdict.to_text(Path(verdict.path).name) + "\n")
        self._event("torchwise/verdict", **verdict.to_event())

    def on_exit(self, status: int) -> None:
        assert self._trial is not None
        self._end_progress()
        if self._engine is not None:
            self._engine.close()
        verdict = self._trial.verdict
        if self._launch is not None and verdict is not None and verdict.verdict in ("error", "timeout"):
            place = f" ({Path(verdict.path).name}, line {verdict.line})" if verdict.verdict == "error" else ""
            self._refuse(self._launch, verdict.message + (place if verdict.line else ""), show=True)
            self._launch = None
        self._answer_launch()
        for request in self._early:
            self.on_request(request)
        self._event("exited", exitCode=status)
        self._event("terminated")
