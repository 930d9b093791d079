"""Opening, hovering, completing and checking a project executes none of its code."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.code_server import eventually
from support.lsp_traps import MAIN, lay_traps
from support.lsp_wire import PATIENCE, SERVER, start_wire


def test_the_traps_spring_when_the_project_is_run(tmp_path):
    lay_traps(project := tmp_path / "project", markers := tmp_path / "markers")
    subprocess.run([sys.executable, "main.py"], cwd=project, capture_output=True)
    subprocess.run([project / ".venv/bin/python"], check=True)
    assert {"torch", "gi", "tools-hidden", "package-__init__", "setup", "python"} <= set(os.listdir(markers))


@pytest.mark.parametrize(
    "command", [[Path(sys.executable).with_name("torchwise"), "server"], SERVER], ids=["script", "-m"]
)
def test_nothing_of_the_project_runs(tmp_path, command):
    lay_traps(project := tmp_path / "project", markers := tmp_path / "markers")
    uri, whole = (
        (project / "main.py").as_uri(),
        {"start": {"line": 0, "character": 0}, "end": {"line": 9, "character": 0}},
    )
    asked = {"textDocument": {"uri": uri}, "range": whole, "context": {"diagnostics": [], "triggerKind": 1}}
    traceback = f'Traceback (most recent call last):\n  File "{project}/setup.py", line 1, in <module>\nKeyError: 1\n'
    with start_wire(command, cwd=project, env={**os.environ, "VIRTUAL_ENV": str(project / ".venv")}) as wire:
        wire.initialize(project)
        wire.open(uri, MAIN)
        assert wire.codes(uri) == ["TW101"]
        for line, text in enumerate(MAIN.splitlines()):
            for column in range(0, len(text), 3):
                assert "result" in wire.at("hover", uri, line, column)
        eventually(lambda: "trapped" in wire.at("hover", uri, 3, 12)["result"]["contents"]["value"])
        assert wire.at("completion", uri, 5, 6)["result"]["items"]
        assert wire.request("textDocument/inlayHint", asked)["result"] is not None
        assert wire.request("textDocument/codeAction", asked)["result"]
        for name in ("checkWorkspace", "explainError"):
            params = {"command": f"torchwise.{name}", "arguments": [traceback]}
            assert wire.request("workspace/executeCommand", params)["result"]
        assert any("unknown setting `python`" in shown["message"] for shown in wire.sent("window/showMessage"))
        assert wire.faults() == []
        wire.process.stdin.close()
        wire.process.wait(PATIENCE)
    assert os.listdir(markers) == []
