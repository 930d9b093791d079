"""Whole debug sessions, driven as an editor drives them."""

import re
import sys
from pathlib import Path

import debugpy
import pytest
from support.dap_client import Client
from support.processes import have_ended

import torchwise

SCRIPT = """\
# %%
import torch
model = torch.nn.Linear(4, 2).cuda()
# %%
!echo skipped
history = [1 / 0]
# %%
def predict(batch):
    scaled = batch * 2
    return model(scaled)

x = torch.ones(3, 4)
predict(x)
"""


def where(frames):
    return [(frame["source"]["path"], frame["line"]) for frame in frames]


@pytest.mark.parametrize("backend", ["simulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_breakpoint_step_stop_and_variables_in_an_unsaved_script(tmp_path, backend):
    path = str(tmp_path / "main.py")
    Path(path).write_text("saved = 'text'\n")
    with Client() as client:
        sources = [{"path": path, "text": SCRIPT}]
        skipped, kept = client.launch(path, {path: [6, 13]}, line=10, sources=sources, device=backend)
        assert (skipped["verified"], skipped["message"]) == (False, "Cell 2 is not part of this run.")
        assert (kept["verified"], kept["source"]["path"]) == (True, path)
        reason, frames = client.stop()
        assert (reason, where(frames)) == ("breakpoint", [(path, 13)])
        client.resume("stepIn")
        assert where(client.stop()[1]) == [(path, 9), (path, 13)]
        client.resume("next")
        reason, frames = client.stop()
        assert (reason, frames[0]["line"]) == ("step", 10)
        assert "same device" in str(client.response("evaluate", frameId=frames[0]["id"], expression="model(batch)"))
        assert client.events("torchwise/verdict") == []

        client.resume()
        reason, frames = client.stop()
        assert (reason, where(frames)) == ("exception", [(path, 10), (path, 13)])
        [verdict] = client.events("torchwise/verdict")
        assert {key: verdict[key] for key in ("verdict", "backend", "path", "line", "device", "uri")} == {
            **{"verdict": "mismatch", "backend": backend, "path": path, "line": 10, "device": "cuda:0", "uri": None},
        }
        assert (verdict["card"] is None) == (backend == "simulated")
        exception = client.request("exceptionInfo", threadId=client.thread)
        assert "same device" in exception["description"]
        assert set(re.findall(r'File "(.*?)"', exception["details"]["stackTrace"])) == {path}
        scaled = client.locals(frames[0])["scaled"]
        assert scaled["value"].startswith("cpu float32 [3, 4] = 2, 2")
        children = client.variables(scaled["variablesReference"])
        assert list(children)[:4] == ["device", "dtype", "shape", "origin"]
        assert "created at main.py:12" in children["origin"]["value"]
        assert client.evaluate(frames[0], "model.weight", "hover").startswith("cuda:0 float32 [2, 4] requires_grad")
        assert client.evaluate(frames[0], "model(torch.ones(1, 4, device='cuda'))").startswith("cuda:0 float32 [1, 2]")

        client.resume()
        assert client.event("exited") == {"exitCode": 1}
        assert len(client.events("stopped")) == 4
        assert "after cell 1; skipping cell 2" in client.output()
        assert "torchwise-" not in client.output() and "runtime" not in client.output()
        assert [body["message"] for body in client.events("progressUpdate")] == ["Cell 1 (1 of 2)", "Cell 3 (2 of 2)"]
        assert len(client.events("progressStart")) == len(client.events("progressEnd")) == 1
    assert Path(path).read_text() == "saved = 'text'\n"


def test_a_notebook_stops_at_a_caught_mismatch_with_only_the_launchers_path(tmp_path):
    """As the extension runs it: isolated, with debugpy, and a library that the user's code must not see."""
    libraries = tmp_path / "libs"
    libraries.mkdir()
    (libraries / "bundled_only.py").touch()
    for package in (torchwise, debugpy):
        (libraries / package.__name__).symlink_to(Path(package.__file__).parent)
    launcher = f"import sys; sys.path.insert(0, {str(libraries)!r}); from torchwise.cli.main import main; main(['dap'])"
    texts = [
        "# Title",
        "%matplotlib inline\nimport torch, helper, importlib.util as u\nprint(u.find_spec('bundled_only'), '!')",
        "x = torch.ones(2).cuda()\ntry:\n    helper.shift(x)\nexcept RuntimeError:\n    print('carried on')",
    ]
    uris = [f"vscode-notebook-cell:/n.ipynb#W{i}" for i in range(3)]
    cells = [
        {"uri": u, "text": t, "kind": "markup" if t[0] == "#" else "code"} for u, t in zip(uris, texts, strict=True)
    ]
    notebook, helper = str(tmp_path / "n.ipynb"), tmp_path / "helper.py"
    helper.write_text("def shift(x): return x\n")
    unsaved = {"path": str(helper), "text": "import torch\ndef shift(x):\n    return x + torch.ones(2)\n"}
    with Client([sys.executable, "-I", "-S", "-c", launcher]) as client:
        client.launch(notebook, {uris[2]: [1]}, cell=3, sources=[{"path": notebook, "cells": cells}, unsaved])
        assert where(client.stop()[1]) == [(uris[2], 1)]
        client.resume()
        assert where(client.stop()[1]) == [(str(helper), 3), (uris[2], 3)]
        verdict = client.event("torchwise/verdict")
        assert (verdict["path"], verdict["cell"], verdict["line"]) == (str(helper), None, 3)
        assert verdict["tensors"][0]["origin"] == "moved to cuda:0 at cell 3, line 1"
        assert verdict["related"][0]["uri"] == uris[2]
        client.resume()
        assert client.event("exited") == {"exitCode": 0}
        assert "carried on" in client.output() and "None !" in client.output("stdout")
        assert len(client.events("torchwise/verdict")) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="asks after a process with a signal")
def test_stopping_after_the_line_has_passed_ends_every_process(tmp_path):
    path = tmp_path / "main.py"
    path.write_text(
        "import subprocess, sys, time, torch\n"
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)'], start_new_session=True)\n"
        "with open('pid', 'w') as file: file.write(str(child.pid))\n"
        "torch.ones(1).cuda() + 1\n"
        "time.sleep(60)\n"
    )
    with Client() as client:
        client.launch(path, line=4)
        assert client.event("torchwise/linePassed")["line"] == 4
        client.request("terminate")
        verdict = client.event("torchwise/verdict")
        assert (verdict["verdict"], verdict["line"]) == ("passed", 4)
        client.event("terminated")
        client.request("disconnect")
    assert have_ended([int((tmp_path / "pid").read_text())])


def test_an_error_stops_too_and_a_forked_worker_does_not(tmp_path):
    path = tmp_path / "main.py"
    path.write_text(
        "import torch\n"
        "def collate(rows):\n"
        "    return rows\n"
        "rows = list(torch.utils.data.DataLoader([7], num_workers=1, collate_fn=collate, "
        "multiprocessing_context='fork'))\n"
        "rows[5]\n"
    )
    with Client() as client:
        client.launch(path, {path: [3]})
        reason, frames = client.stop()
        assert (reason, frames[0]["line"], client.evaluate(frames[0], "rows")) == ("exception", 5, "[[7]]")
        assert client.event("torchwise/verdict")["message"] == "IndexError: list index out of range"
        client.request("disconnect")


def test_without_debugging(tmp_path):
    path = str(tmp_path / "Untitled-1")
    text = "import os, sys\nprint(sys.argv[1:], os.environ['GIVEN'], os.environ['CUDA_LAUNCH_BLOCKING'], os.getcwd())"
    with Client() as client:
        options = {"args": ["a b"], "env": {"GIVEN": "yes"}, "cwd": str(tmp_path), "python": sys.executable}
        client.request("launch", program=path, sources=[{"path": path, "text": text}], noDebug=True, **options)
        assert client.event("torchwise/verdict")["verdict"] == "passed"
        client.event("terminated")
        assert f"['a b'] yes 1 {tmp_path}" in client.output("stdout")


def test_a_launch_that_cannot_start_says_why(tmp_path):
    path = tmp_path / "main.py"
    path.write_text("x = 1\ny = (\n")
    with Client() as client:
        client.process.stdin.write(b"Content-Length: 3\r\n\r\n{{{")
        assert "does not support" in client.response("attach")["message"]
        assert "No program" in client.response("stackTrace")["message"]
        assert "was not found" in client.response("launch", program=str(path), python="/no/python")["message"]
        refusal = client.response("launch", program=str(path), python=sys.executable)
        assert not refusal["success"] and "SyntaxError" in refusal["message"] and "line 2" in refusal["message"]
        client.event("terminated")
