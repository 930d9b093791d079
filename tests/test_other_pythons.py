"""The oldest Python and a new one, with nothing installed, find what this one finds and serve an editor."""

import json
import subprocess
import sys

import pytest
from support.command import MISMATCH, check, places
from support.fixtures import load_cases, write
from support.tools import ROOT, find_tool, run, uses_vsix

from torchwise.dap.wire import read_messages
from torchwise.source.limits import MAX_DEPTH

pytestmark = uses_vsix  # Both fill bundled/libs.


@pytest.fixture(scope="module", params=["python3.10", "python3.13"])
def torchwise(request):
    python = find_tool(request.param)
    run(sys.executable, ROOT / "scripts/bundle.py")
    return [python, "-I", "-S", ROOT / "bundled/launch.py"]


@pytest.fixture(scope="module")
def fixtures(tmp_path_factory):
    root = tmp_path_factory.mktemp("fixtures")
    for index, case in enumerate(load_cases(ROOT / "tests/rules/fixtures")):
        write(root / str(index), {"torchwise.toml": 'torch-version = "2.13"', **case.files})
    (root / "torchwise.toml").touch()
    for depth in (MAX_DEPTH - 10, MAX_DEPTH + 10, 20_000):
        (root / f"sum{depth}.py").write_text(f"{MISMATCH}y = {' + '.join('b' * depth)}\n")
        (root / f"elif{depth}.py").write_text(MISMATCH + "if u: pass\n" + "elif u(): pass\n" * depth)
    return root, check(root).findings


def test_the_same_findings(torchwise, fixtures):
    root, wanted = fixtures
    done = check(root, "--jobs=2", command=[*torchwise, "check"])
    assert done.stderr == "" and len(wanted) > 400
    assert done.findings == wanted


def test_newer_syntax_costs_its_statement_on_the_older_python_only(torchwise, tmp_path):
    newer = 'def first[T](items: list[T]):\n    a + b\ntype Pair = tuple\ns = f"{d["key"]}"\n'
    (tmp_path / "a.py").write_text(MISMATCH.replace("c =", newer + "c ="))
    found = places(check(tmp_path, command=[*torchwise, "check"]))
    assert ("a.py", 8, "TW101") in found
    assert [line for _, line, code in found if code == "TW002"] == ([4, 6, 7] if "3.10" in torchwise[0].name else [])


def test_an_editors_session(torchwise, tmp_path):
    document = {"uri": (tmp_path / "a.py").as_uri()}
    with subprocess.Popen([*torchwise, "server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        messages = read_messages(server.stdout)

        def notify(method, params, **fields):
            body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
            server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            server.stdin.flush()

        def request(method, params):
            notify(method, params, id=method)
            return next(message for message in messages if message.get("id") == method)["result"]

        def diagnostics():
            return next(m for m in messages if m.get("method") == "textDocument/publishDiagnostics")["params"]

        request("initialize", {"capabilities": {}, "rootUri": tmp_path.as_uri()})
        notify("initialized", {})
        opened = {**document, "languageId": "python", "version": 1, "text": MISMATCH}
        notify("textDocument/didOpen", {"textDocument": opened})
        [problem] = diagnostics()["diagnostics"]
        assert (problem["code"], problem["range"]["start"]) == ("TW101", {"line": 3, "character": 4})
        hover = request("textDocument/hover", {"textDocument": document, "position": {"line": 1, "character": 20}})
        assert "cuda" in json.dumps(hover["contents"])
        place = {"textDocument": document, "range": problem["range"], "context": {"diagnostics": [problem]}}
        assert "device=a.device" in json.dumps(request("textDocument/codeAction", place))
        change = {"text": MISMATCH.replace(".cuda()", "")}
        notify("textDocument/didChange", {"textDocument": {**document, "version": 2}, "contentChanges": [change]})
        assert diagnostics()["diagnostics"] == []
        request("shutdown", None)
        notify("exit", None)
        assert server.wait(60) == 0
