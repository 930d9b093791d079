import io
import json
import sys
import threading

import pytest

from torchwise.cli.main import main
from torchwise.ide.analysis import CancelledError
from torchwise.ide.workspace import Workspace

TRACEBACK = """\
Traceback (most recent call last):
  File "/elsewhere/a.py", line 2, in <module>
    torch.ones(3) + torch.ones(4)
RuntimeError: The size of tensor a (3) must match the size of tensor b (4) at non-singleton dimension 0
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("import torch\ntorch.ones(3) + torch.ones(4)\n")

    def run(data, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return (main(["explain", *arguments]), *capsys.readouterr())

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_known_error(run, encoding):
    status, out, _ = run(TRACEBACK.encode(encoding), "-")
    assert status == 0 and out.startswith("Two shapes do not broadcast\n")
    assert "size 3 on the left and 4" in out and "a.py:2, in <module>" in out and "a.py:2: error TW401" in out


def test_json(run):
    status, out, err = run(TRACEBACK.encode(), "-", "--output-format", "json")
    answer = json.loads(out)
    assert (status, err, answer["status"], answer["id"]) == (0, "", "known", "broadcast-sizes")
    assert (answer["frame"]["path"], answer["frame"]["line"], answer["frame"]["found"]) == ("a.py", 2, True)
    assert [(item["code"], item["relation"]) for item in answer["findings"]] == [("TW401", "frame")]


def test_an_unknown_error(run):
    status, out, _ = run(b"KeyError: 'loss'", "-")
    assert status == 1 and out.startswith("Unknown error\n")


@pytest.mark.parametrize(("data", "word"), [(b"", "empty"), (bytes(range(256)) * 9, "binary")], ids=["empty", "binary"])
def test_nothing_to_read(run, data, word):
    status, out, err = run(data, "-")
    assert (status, out) == (2, "") and word in err
    assert json.loads(run(data, "-", "--output-format", "json")[1])["status"] == "unreadable"


def test_a_message_given_as_an_argument_points_to_stdin(run):
    status, _, err = run(b"", "CUDA out of memory")
    assert status == 2 and "explain - <" in err


def test_a_slow_search_for_findings_does_not_hold_up_the_answer(run, monkeypatch):
    done = threading.Event()

    def stuck(*arguments, **options):
        done.wait()
        raise CancelledError

    monkeypatch.setattr(Workspace, "check", stuck)
    monkeypatch.setattr("torchwise.cli.explain._SEARCH_SECONDS", 0.1)
    status, out, _ = run(TRACEBACK.encode(), "-")
    done.set()
    assert status == 0 and "did not finish" in out and "a.py:2, in <module>" in out and "not found" not in out
