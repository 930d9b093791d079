"""How the extension finds Python, and what it does in Restricted Mode."""

import json
import os
import shlex
import shutil
import signal
import sys

from playwright.sync_api import expect
from support.code_server import eventually
from support.lsp_traps import MODULES, lay_traps
from support.tools import find_tool, uses_vsix

pytestmark = uses_vsix

STAND_IN = """
const vscode = require("vscode");
const changed = new vscode.EventEmitter();
let [path, next] = %s;
exports.activate = () => {
  vscode.commands.registerCommand("python.next", () => { path = next; changed.fire({ path }); });
  const environments = { getActiveEnvironmentPath: () => ({ path }), onDidChangeActiveEnvironmentPath: changed.event };
  return { environments };
};
"""


def telltale_python(file):
    """A working interpreter that leaves the returned file behind when it is started."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f'#!/bin/sh\n: > "$0.ran"\nexec {shlex.quote(sys.executable)} "$@"\n')
    file.chmod(0o755)
    return file.with_name(file.name + ".ran")


def expect_log(editor, text, times=1):
    eventually(lambda: editor.server.log().count(text) >= times, editor.server.log)


def test_says_what_to_do_without_python_and_recovers(vscode):
    python310 = find_tool("python3.10")
    editor = vscode(path=[])
    editor.open("attention.py")
    message = editor.notification("torchwise needs Python 3.10 or later. There is none on PATH.")
    expect(message).to_contain_text('set "torchwise.python"')
    editor.expect_status("error")

    editor.server.configure({"torchwise.python": "/no/such/python"})
    editor.notification("/no/such/python (from the torchwise.python setting) does not exist.")

    editor.server.configure({"torchwise.python": str(python310)})
    editor.expect_status("check")
    expect(editor.squiggles.first).to_be_visible()
    expect_log(editor, "Running on Python 3.10.")

    editor.status.click()
    editor.pick("Restart server")
    expect_log(editor, "Running on Python 3.10.", times=2)
    expect(editor.squiggles.first).to_be_visible()


def test_follows_the_python_extension(vscode, extensions, tmp_path):
    """A stand-in offers the two calls of the Python extension's API that torchwise makes."""
    both = tmp_path / "extensions"
    shutil.copytree(extensions, both, ignore=shutil.ignore_patterns("extensions.json"))
    first, second = tmp_path / "first/python", tmp_path / "second/bin/python"
    telltale_python(first)
    telltale_python(second)
    manifest = {
        "publisher": "ms-python",
        "name": "python",
        "version": "1.0.0",
        "engines": {"vscode": "^1.91.0"},
        "main": "main.js",
        "contributes": {"commands": [{"command": "python.next", "title": "Select Next Interpreter"}]},
    }
    (stand_in := both / "ms-python.python-1.0.0").mkdir()
    (stand_in / "package.json").write_text(json.dumps(manifest))
    (stand_in / "main.js").write_text(STAND_IN % json.dumps([str(first), str(second.parents[1])]))

    editor = vscode(extensions=both)
    editor.open("attention.py")
    expect_log(editor, f"at {first}, from the Python extension")
    editor.command("Select Next Interpreter")
    expect_log(editor, f"at {second}, from the Python extension")
    expect(editor.squiggles.first).to_be_visible()


def test_an_untrusted_workspace_gets_findings_but_runs_nothing(vscode, folder, tmp_path):
    by_workspace = telltale_python(tmp_path / "elsewhere/python")
    lay_traps(folder, markers := tmp_path / "markers")
    by_user = telltale_python(folder / ".venv/bin/python")
    (folder / ".vscode").mkdir()
    (folder / ".vscode/settings.json").write_text(json.dumps({"torchwise.python": str(tmp_path / "elsewhere/python")}))
    editor = vscode({"torchwise.python": "${workspaceFolder}/.venv/bin/python"}, trusted=False)
    editor.answer("No, I don't trust")

    editor.open("denoise_cells.py")
    expect(editor.squiggles.first).to_be_visible()
    editor.notification("is inside a workspace that is not trusted")
    editor.lens("Confirm").last.click()
    editor.answer("Cancel")
    expect(editor.debug_toolbar).to_be_hidden()
    editor.command("torchwise: Check Environment")
    editor.notification("it needs a trusted workspace")
    editor.command("torchwise: Check Workspace")
    editor.notification("torchwise: Checked")
    assert not by_workspace.exists() and not by_user.exists() and os.listdir(markers) == []
    for name in MODULES:  # They would hide the real ones from the run.
        (folder / f"{name}.py").unlink()

    editor.lens("Confirm").last.click()
    editor.answer("Trust Folder & Continue")
    expect(editor.exception).to_contain_text("same device")
    expect_log(editor, f"at {tmp_path / 'elsewhere/python'}, from the torchwise.python setting")
    editor.stop_debugging()


def test_a_crashing_server_is_restarted_twice_and_then_reported(vscode, tmp_path):
    """The wrapper gives itself as sys.executable, so it also starts the server and notes its process id."""
    python, pids = tmp_path / "python", tmp_path / "pids"
    facts = json.dumps({"version": [3, 11, 0], "executable": str(python), "sitePackages": []})
    python.write_text(
        f"#!/bin/sh\n[ $1 = -I ] || {{ echo {shlex.quote('torchwise-probe:' + facts)}; exit; }}\n"
        f'echo $$ >> {shlex.quote(str(pids))}\nexec {shlex.quote(sys.executable)} "$@"\n'
    )
    python.chmod(0o755)
    editor = vscode({"torchwise.python": str(python)})
    editor.open("attention.py")
    for starts in (1, 2, 3):
        expect_log(editor, "Running on Python", times=starts)
        expect(editor.squiggles.first).to_be_visible()
        os.kill(int(pids.read_text().split()[-1]), signal.SIGKILL)
    message = editor.notification("The server stopped 3 times")
    editor.expect_status("error")
    message.get_by_role("button", name="Restart").click()
    editor.expect_status("check")
    expect(editor.squiggles.first).to_be_visible()
