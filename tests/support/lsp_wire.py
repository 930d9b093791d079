"""A server process that is fed raw bytes, for what no well-behaved client would send."""

import contextlib
import json
import queue
import subprocess
import sys
import threading

from torchwise.lsp.transport import frames

SERVER = (sys.executable, "-m", "torchwise", "server")
PATIENCE = 90


def frame(body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


@contextlib.contextmanager
def start_wire(command=SERVER, **options):
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    try:
        yield Wire(process)
    finally:
        process.kill()
        process.wait()
        with contextlib.suppress(OSError):
            process.stdin.close()


class Wire:
    def __init__(self, process):
        self.process, self.seen = process, []
        self._inbox, self._count = queue.Queue(), 0
        threading.Thread(target=self._read, daemon=True).start()

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def notify(self, method, params):
        self.write(frame({"jsonrpc": "2.0", "method": method, "params": params}))

    def request(self, method, params):
        self._count += 1
        self.write(frame({"jsonrpc": "2.0", "id": self._count, "method": method, "params": params}))
        return self.response(self._count)

    def response(self, number):
        while True:
            message = self._inbox.get(timeout=PATIENCE)
            assert message is not None, "the server exited"
            self.seen.append(message)
            if "method" not in message and message["id"] == number:
                return message

    def initialize(self, folder=None, **params):
        answer = self.request("initialize", {"capabilities": {}, "rootUri": folder and folder.as_uri(), **params})
        self.notify("initialized", {})
        return answer["result"]

    def open(self, uri, text):
        item = {"uri": uri, "languageId": "python", "version": 1, "text": text}
        self.notify("textDocument/didOpen", {"textDocument": item})

    def at(self, method, uri, line=0, character=0):
        position = {"line": line, "character": character}
        return self.request(f"textDocument/{method}", {"textDocument": {"uri": uri}, "position": position})

    def codes(self, uri):
        """The server answers a hover only once it has published the current findings."""
        self.at("hover", uri)
        reports = [report for report in self.sent("textDocument/publishDiagnostics") if report["uri"] == uri]
        return [found["code"] for found in reports[-1]["diagnostics"]]

    def sent(self, method):
        return [message["params"] for message in self.seen if message.get("method") == method]

    def faults(self):
        return [entry["message"] for entry in self.sent("window/logMessage") if entry["type"] == 1]

    def _read(self):
        with self.process.stdout:
            for body in frames(self.process.stdout):
                self._inbox.put(json.loads(body))
        self._inbox.put(None)
