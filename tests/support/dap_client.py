"""A scripted client of `torchwise dap`."""

import os
import queue
import subprocess
import sys
import threading

from torchwise.dap.wire import Writer, read_messages

ADAPTER = [sys.executable, "-c", "import sys; from torchwise.cli.main import main; sys.exit(main(['dap']))"]
PATIENCE = 90


class Client:
    def __init__(self, command=ADAPTER):
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.log = []
        self.thread = None
        self._unread = []
        self._writer = Writer(self.process.stdin)
        self._incoming = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout:
            for message in read_messages(self.process.stdout):
                self._incoming.put(message)
        self._incoming.put(None)

    def __enter__(self):
        self.capabilities = self.request("initialize", adapterID="torchwise", supportsProgressReporting=True)
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.wait(PATIENCE)

    def _take(self, wanted):
        while not (found := [message for message in self._unread if wanted(message)]):
            message = self._incoming.get(timeout=PATIENCE)
            assert message is not None, f"the adapter ended after {self.log[-8:]}"
            self.log.append(message)
            self._unread.append(message)
        self._unread.remove(found[0])
        return found[0]

    def response(self, command, **arguments):
        number = self._writer.send({"type": "request", "command": command, "arguments": arguments})
        return self._take(lambda message: message.get("request_seq") == number)

    def request(self, command, **arguments):
        response = self.response(command, **arguments)
        assert response["success"], response
        return response.get("body")

    def event(self, name):
        message = self._take(lambda message: message.get("event") in (name, "terminated"))
        assert message["event"] == name, f"the run ended without `{name}`:\n{self.output()}"
        return message["body"]

    def events(self, name):
        return [message["body"] for message in self.log if message.get("event") == name]

    def output(self, category=None):
        return "".join(body["output"] for body in self.events("output") if category in (None, body["category"]))

    def launch(self, program, breakpoints=None, **arguments):
        """Start a run. `breakpoints` maps a path or a URI to lines; the adapter's answers are returned."""
        self.request(
            "launch", **{"program": str(program), "python": sys.executable, "device": "simulated", **arguments}
        )
        self.event("initialized")
        answers = []
        for path, lines in (breakpoints or {}).items():
            points = [{"line": line} for line in lines]
            answers += self.request("setBreakpoints", source={"path": str(path)}, breakpoints=points)["breakpoints"]
        self.request("setExceptionBreakpoints", filters=[])
        self.request("configurationDone")
        return answers

    def stop(self):
        """Wait for a stop, and return its reason and its frames."""
        stopped = self.event("stopped")
        self.thread = stopped["threadId"]
        return stopped["reason"], self.request("stackTrace", threadId=self.thread)["stackFrames"]

    def resume(self, how="continue"):
        self.request(how, threadId=self.thread)

    def variables(self, reference):
        return {item["name"]: item for item in self.request("variables", variablesReference=reference)["variables"]}

    def locals(self, frame):
        return self.variables(self.request("scopes", frameId=frame["id"])["scopes"][0]["variablesReference"])

    def evaluate(self, frame, expression, context="repl"):
        return self.request("evaluate", frameId=frame["id"], expression=expression, context=context)["result"]
