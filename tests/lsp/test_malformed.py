"""Whatever the client sends, a request gets its answer and the server goes on working."""

import itertools
import shutil

import pytest
from support.lsp_editor import MISMATCH
from support.lsp_wire import PATIENCE, frame, start_wire

from torchwise.lsp.uris import native_path

PARSE_ERROR, INVALID_REQUEST, NO_METHOD, INVALID_PARAMS, NOT_INITIALIZED = -32700, -32600, -32601, -32602, -32002
NAMES = itertools.count()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with start_wire() as wire:
        wire.folder = tmp_path_factory.mktemp("project")
        wire.initialize(wire.folder)
        yield wire


@pytest.fixture
def wire(running):
    """One server for all these tests. After each it must have logged no fault, and still find a mismatch."""
    running.seen.clear()
    running.uri = (running.folder / f"file{next(NAMES)}.py").as_uri()
    yield running
    probe = f"{running.uri.removesuffix('.py')}_probe.py"
    running.open(probe, MISMATCH)
    assert (running.codes(probe), running.faults()) == (["TW101"], [])
    for uri in (probe, running.uri):
        running.notify("textDocument/didClose", {"textDocument": {"uri": uri}})


def change(wire, text, *ends):
    where = dict(zip(("start", "end"), ({"line": line, "character": column} for line, column in ends), strict=False))
    edit = {"text": text, **({"range": where} if where else {})}
    wire.notify("textDocument/didChange", {"textDocument": {"uri": wire.uri, "version": 2}, "contentChanges": [edit]})


@pytest.mark.parametrize(
    ("body", "number", "code"),
    [
        (b'{"jsonrpc": "2.0", "id": 1, "meth', None, PARSE_ERROR),
        (b"\xff\xfe\xfd", None, PARSE_ERROR),
        (b"", None, PARSE_ERROR),
        pytest.param(b"[" * 100_000, None, PARSE_ERROR, id="deep"),
        ([1, 2], None, INVALID_REQUEST),
        (None, None, INVALID_REQUEST),
        ({"id": "a", "method": "shutdown"}, "a", INVALID_REQUEST),
        ({"jsonrpc": "2.0", "id": "a"}, "a", INVALID_REQUEST),
        ({"jsonrpc": "2.0", "id": "a", "method": ["x"]}, "a", INVALID_REQUEST),
        ({"jsonrpc": "2.0", "id": {}, "method": "shutdown"}, None, INVALID_REQUEST),
        ({"jsonrpc": "2.0", "id": "a", "method": "textDocument/rename", "params": 3}, "a", NO_METHOD),
        ({"jsonrpc": "2.0", "id": "a", "method": "textDocument/hover"}, "a", INVALID_PARAMS),
        ({"jsonrpc": "2.0", "id": "a", "method": "textDocument/hover", "params": [1]}, "a", INVALID_PARAMS),
        ({"jsonrpc": "2.0", "id": "a", "method": "initialize", "params": {"capabilities": {}}}, "a", INVALID_REQUEST),
    ],
)
def test_a_bad_message_is_refused(wire, body, number, code):
    wire.write(frame(body))
    assert wire.response(number)["error"]["code"] == code


@pytest.mark.parametrize(
    "noise",
    [
        b"hello\r\n\r\n",
        b"Content-Length: many\r\n\r\n{}",
        b"Content-Length: -2\r\n\r\n{}",
        b"Content-Length: 99999999999999999999\r\n\r\n{}",
        b'Content-Type: text/plain\r\n\r\n{"jsonrpc": "2.0"}',
        b"Content-Length: 2\r\n\r\n{} and more than it said",
        frame({"jsonrpc": "2.0", "id": "never asked", "result": 1}),
        frame({"jsonrpc": "2.0", "id": [], "error": "no"}),
        frame({"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": 12345}}),
        frame({"jsonrpc": "2.0", "method": "$/unheardOf"}),
        frame({"jsonrpc": "2.0", "method": "textDocument/didOpen", "params": {"textDocument": None}}),
        frame({"jsonrpc": "2.0", "method": "torchwise/verdict", "params": [None]}),
    ],
)
def test_the_next_message_is_found_after_noise(wire, noise):
    wire.write(noise)
    assert wire.at("hover", wire.uri)["result"] is None


def test_headers_in_any_case_and_with_bare_line_feeds(wire):
    body = b'{"jsonrpc": "2.0", "id": "a", "method": "nothing"}'
    wire.write(b"content-type: x\ncontent-length:%d\n\n%b" % (len(body), body))
    assert wire.response("a")["error"]["code"] == NO_METHOD


@pytest.mark.parametrize(
    "params",
    [
        {"command": "nothing"},
        {"command": "torchwise.explainRule"},
        {"command": "torchwise.explainRule", "arguments": [{}]},
        {"command": "torchwise.explainRule", "arguments": ["../../TW101"]},
    ],
)
def test_a_bad_command(wire, params):
    assert wire.request("workspace/executeCommand", params)["error"]["code"] == INVALID_PARAMS


def test_change_before_open_double_open_and_double_close(wire):
    document = {"textDocument": {"uri": wire.uri}}
    change(wire, "x", (0, 0), (0, 0))
    wire.notify("textDocument/didSave", document)
    wire.notify("textDocument/didClose", document)
    notebook = {"notebookDocument": {"uri": wire.uri, "version": 1}}
    wire.notify("notebookDocument/didChange", {**notebook, "change": {}})
    wire.open(wire.uri, "")
    wire.open(wire.uri, MISMATCH)
    wire.notify("notebookDocument/didClose", {**notebook, "cellTextDocuments": []})
    assert wire.codes(wire.uri) == ["TW101"]
    wire.notify("textDocument/didClose", document)
    wire.notify("textDocument/didClose", document)
    change(wire, MISMATCH)
    assert wire.codes(wire.uri) == []


def test_ranges_out_of_bounds_end_at_the_text(wire):
    wire.open(wire.uri, MISMATCH.removesuffix(" + b\n"))
    change(wire, " + a", (3, 900), (3, 999))
    assert wire.codes(wire.uri) == []
    change(wire, " + b", (70, 0), (50, 5))
    assert wire.codes(wire.uri) == ["TW101"]
    assert wire.at("hover", wire.uri, -1, -1)["error"]["code"] == INVALID_PARAMS
    far = {"start": {"line": 99, "character": 99}, "end": {"line": 2**31 - 1, "character": 0}}
    asked = {"textDocument": {"uri": wire.uri}, "range": far, "context": {"diagnostics": []}}
    assert wire.request("textDocument/codeAction", asked)["result"] == []


@pytest.mark.parametrize("odd", ["s = '\ud83d'\n", "s = '\0'\n", "\ufeff", "#\r\r\x0c\x0b\x1c\x85\n"], ids=ascii)
def test_odd_characters_in_a_buffer(wire, odd):
    wire.open(wire.uri, odd + MISMATCH)
    assert wire.codes(wire.uri) == ["TW101"]


def test_a_notebook_with_cells_that_were_never_opened_and_metadata_like_a_message(wire):
    cells = [{"kind": 2, "document": f"{wire.uri}#{number}"} for number in range(2)]
    metadata = {"jsonrpc": "2.0", "id": 1}
    notebook = {"uri": wire.uri, "notebookType": "jupyter-notebook", "version": 1, "cells": cells, "metadata": metadata}
    text = {"uri": cells[1]["document"], "languageId": "python", "version": 1, "text": MISMATCH}
    wire.notify("notebookDocument/didOpen", {"notebookDocument": notebook, "cellTextDocuments": [text]})
    edit = {"document": {"uri": cells[0]["document"], "version": 2}, "changes": [{"text": "x"}]}
    changes = {"structure": {"array": {"start": 50, "deleteCount": 9}}, "textContent": [edit]}
    identifier = {"uri": wire.uri, "version": 2}
    wire.notify("notebookDocument/didChange", {"notebookDocument": identifier, "change": {"cells": changes}})
    assert wire.codes(text["uri"]) == ["TW101"]


@pytest.mark.parametrize(
    "uri",
    [
        "file:///c%3A/Users/Zo%C3%AB/my%20project/a.py",
        "file:///C:/Users/a.py",
        "file://host.invalid/share/a.py",
        "file:///nowhere/模型 1/100%25.py",
        "file:///nowhere/%FF%00.py",
        "file://[",
        "file:",
        "",
    ],
)
def test_findings_come_back_under_the_clients_own_spelling(wire, uri):
    wire.open(uri, MISMATCH)
    assert wire.codes(uri) == ["TW101"]
    [found] = wire.sent("textDocument/publishDiagnostics")[-1]["diagnostics"]
    assert {related["location"]["uri"] for related in found["relatedInformation"]} == {uri}
    wire.notify("textDocument/didClose", {"textDocument": {"uri": uri}})
    assert wire.codes(uri) == []


@pytest.mark.parametrize(
    ("uri", "windows", "path"),
    [
        ("file:///c%3A/my%20project/%E6%A8%A1.py", True, "c:\\my project\\模.py"),
        ("file:///C:/a.py", True, "c:\\a.py"),
        ("file://C:/a.py", True, "c:\\a.py"),
        ("file://host/share/a.py", True, "\\\\host\\share\\a.py"),
        ("file://wsl%24/Debian/a.py", True, "\\\\wsl$\\Debian\\a.py"),
        ("file://localhost/home/a%23b;c.py", False, "/home/a#b;c.py"),
        ("file:/home/caf%E9.py", False, "/home/caf\udce9.py"),
        ("untitled:Untitled-1", False, None),
    ],
)
def test_the_path_of_a_uri(uri, windows, path):
    assert native_path(uri, windows=windows) == path


def test_before_initialize_and_after_shutdown(tmp_path):
    uri = (tmp_path / "a.py").as_uri()
    with start_wire() as wire:
        wire.open(uri, MISMATCH)
        assert wire.at("hover", uri)["error"]["code"] == NOT_INITIALIZED
        assert wire.request("initialize", {"capabilities": 3})["error"]["code"] == INVALID_PARAMS
        wire.initialize(tmp_path)
        wire.open(uri, MISMATCH)
        assert wire.codes(uri) == ["TW101"]
        assert wire.request("shutdown", {})["result"] is None
        assert wire.at("hover", uri)["error"]["code"] == INVALID_REQUEST
        wire.notify("exit", None)
        assert wire.process.wait(PATIENCE) == 0


def test_an_open_file_outlives_its_file_and_its_folder(tmp_path):
    (folder := tmp_path / "été 模型").mkdir()
    (folder / "helper.py").write_text("import torch\nb = torch.ones(3)\n")
    (file := folder / "a.py").write_text(text := "import torch\nfrom helper import b\ntorch.ones(3).cuda() + b\n")
    with start_wire(cwd=folder) as wire:
        wire.initialize(folder)
        wire.open(file.as_uri(), text)
        file.unlink()
        wire.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": file.as_uri(), "type": 3}]})
        assert wire.codes(file.as_uri()) == ["TW101"]
        shutil.rmtree(folder)
        wire.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": folder.as_uri(), "type": 3}]})
        assert wire.codes(file.as_uri()) == []
        wire.notify("textDocument/didClose", {"textDocument": {"uri": file.as_uri()}})
        wire.open("untitled:1", MISMATCH)
        assert (wire.codes("untitled:1"), wire.faults()) == (["TW101"], [])
