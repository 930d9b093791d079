"""Clients that send nonsense, speak out of turn, or die."""

import json
import os
import signal
import sys

import pytest
from support.dap_client import Client
from support.processes import have_ended

from torchwise.dap.requests import RELAYED


def frame(body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


NONSENSE = [
    b"hello\r\n\r\n\xff\xfe\x00",
    b"Content-Length: -5\r\n\r\n",
    b"Content-Length: many\r\n\r\n{}",
    b"Content-Length: 99999999999999\r\n\r\n{}",
    b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n",
    b'Content-Length: 2\r\n\r\n{"longer": "than it said"}',
    *map(frame, (b"", b"\xff", b"[" * 200_000, [], None, {}, {"type": "request"}, {"type": "response", "seq": 1})),
    frame({"type": "request", "seq": -1, "command": ["launch"]}),
    frame({"type": "request", "seq": -2, "command": "launch", "arguments": [1]}),
]


def test_nonsense_is_skipped_or_refused():
    with Client() as client:
        for data in NONSENSE:
            client.process.stdin.write(data)
            assert client.request("threads") == {"threads": []}, data[:50]
        assert [message["success"] for message in client.log if message.get("request_seq", 0) < 0] == [False, False]
    assert client.process.returncode == 0


def test_requests_out_of_turn_are_answered(tmp_path):
    (tmp_path / "main.py").write_text("x = (\n")
    client = Client()
    try:
        for command in [*RELAYED, "terminate", "restart"]:
            answer = client.response(command)
            assert answer["success"] == (command in ("threads", "configurationDone", "terminate")), answer
        for launch in (
            {},
            {"program": "a\0b"},
            {"program": 3},
            {"program": "a", "sources": [{"path": "\0", "text": ""}]},
        ):
            assert not client.response("launch", **launch)["success"]
        assert "SyntaxError" in client.response("launch", program=str(tmp_path / "main.py"))["message"]
        client.event("terminated")
        assert "already been launched" in client.response("launch", program=str(tmp_path / "main.py"))["message"]
        assert "No program" in client.response("continue", threadId=1)["message"]
        client.request("disconnect")
        assert client.process.wait(60) == 0
    finally:
        client.__exit__()


PROGRAM = """\
import os, subprocess, sys
child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'])
pids = [os.getpid(), child.pid]
print(pids)
"""
ILL_FORMED = [
    ("setBreakpoints", {"source": {}, "breakpoints": [{"line": 1}]}),
    ("setBreakpoints", {"source": {"path": "a.py"}, "breakpoints": [3]}),
    ("setBreakpoints", {"source": {"path": "a.py"}, "breakpoints": [{"line": "one"}]}),
    ("setBreakpoints", {"source": {"path": "a.py"}}),
    (
        "setBreakpoints",
        {"source": {"path": "a.py"}, "breakpoints": [{"line": -1, "condition": "(", "logMessage": "{"}]},
    ),
    ("setFunctionBreakpoints", {"breakpoints": [None]}),
    ("evaluate", {"expression": "1", "frameId": "top"}),
    ("evaluate", {"expression": "1", "frameId": 10**9}),
    ("variables", {"variablesReference": 10**9}),
    ("scopes", {"frameId": 10**9}),
    ("stackTrace", {"threadId": 10**9}),
]


@pytest.mark.skipif(sys.platform == "win32", reason="uses signals")
@pytest.mark.parametrize("dies", ["client", "adapter"])
def test_a_stopped_program_survives_bad_requests_but_not_its_client(dies, tmp_path, monkeypatch):
    path, temporary = tmp_path / "main.py", tmp_path / "temporary"
    path.write_text(PROGRAM)
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with Client() as client:
        client.launch(path, {path: [4]})
        [top] = client.stop()[1]
        for command, needed in RELAYED.items():
            assert not needed or "needs" in client.response(command)["message"]
        for command, arguments in ILL_FORMED:
            assert client.response(command, **arguments)["command"] == command
        pids = json.loads(client.evaluate(top, "pids"))
        if dies == "adapter":
            client.process.send_signal(signal.SIGKILL)
        else:
            client.process.stdin.write(frame({"type": "request"})[:-5])
    assert have_ended([client.process.pid, *pids])
    assert dies == "adapter" or not [name for name in os.listdir(temporary) if name.startswith("torchwise")]
