import asyncio
import json

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from support.lsp_editor import MISMATCH, start_editor, until

pytestmark = pytest.mark.asyncio

CHECK = "torchwise.checkWorkspace"
HELPER = "import torch\ndef make():\n    return torch.ones(3)\n"
ON_GPU = HELPER.replace("(3)", "(3).cuda()")
USER = "import torch\nfrom helper import make\nc = torch.zeros(3).cuda() + make()\n"

ENDLESS_SERVER = """
import sys, time
from torchwise.cli.main import main
from torchwise.ide.analysis import Analyzer, CancelledError

analyze = Analyzer.analyze

def endless(self, path, *, cancelled, **options):
    if path.name == "crash.py":
        raise ZeroDivisionError("a bug of ours")
    while path.name == "endless.py":
        if cancelled():
            raise CancelledError
        time.sleep(0.005)
    return analyze(self, path, cancelled=cancelled, **options)

Analyzer.analyze = endless
sys.exit(main(["server"]))
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


async def expect(editor, folder, **codes):
    wanted = {(folder / f"{name}.py").as_uri(): [code] for name, code in codes.items()}
    await until(lambda: editor.pushed() == wanted)


async def test_every_folder_is_checked_as_the_command_line_would(tmp_path):
    cells = [{"cell_type": "markdown", "source": "#"}, {"cell_type": "code", "source": MISMATCH}]
    one = {"é a.py": MISMATCH, "clean.py": "", "bad.py": b"\xff", ".gitignore": "out/", "out/a.py": MISMATCH}
    two = {"n.ipynb": json.dumps({"cells": cells}), "torchwise.toml": 'exclude = ["old.py"]', "old.py": MISMATCH}
    write(tmp_path / "one", one)
    write(tmp_path / "two", two)
    async with start_editor(tmp_path / "one", tmp_path / "two") as editor:
        result = await editor.execute(CHECK)
        assert result == {"files": 4, "findings": 3, "message": "Checked 4 files: 3 errors."}
        assert [entry.message for entry in editor.client.messages] == [f"torchwise: {result['message']}"]
        codes = {"one/é a.py": "TW101", "one/bad.py": "TW001", "two/n.ipynb": "TW101"}
        assert editor.pushed() == {(tmp_path / name).as_uri(): [code] for name, code in codes.items()}
        [in_notebook] = next(m.diagnostics for m in editor.client.published if m.uri.endswith(".ipynb"))
        assert in_notebook.message.startswith("Cell 2, line 4: ")
        [reports] = editor.client.progress_reports.values()
        assert (reports[0].kind, reports[0].cancellable, reports[-1].kind) == ("begin", True, "end")
        assert reports[1].message.endswith("of 4 files")

        await editor.execute("torchwise.clearWorkspace")
        assert editor.pushed() == {}


async def test_results_follow_edits_the_disk_and_the_settings(tmp_path):
    write(tmp_path, {"helper.py": HELPER, "main.py": USER})
    async with start_editor(tmp_path) as editor:
        await editor.execute(CHECK)
        await expect(editor, tmp_path, main="TW101")
        helper = editor.open(tmp_path / "helper.py", HELPER)
        editor.replace(helper, "(3)", "(3).cuda()")
        await expect(editor, tmp_path)
        editor.close(helper)
        await expect(editor, tmp_path, main="TW101")

        main = editor.open(tmp_path / "main.py", "")
        await expect(editor, tmp_path)
        editor.close(main)
        await expect(editor, tmp_path, main="TW101")

        steps = [
            ("helper.py", ON_GPU, "Changed", {}),
            ("new.py", MISMATCH, "Created", {"new": "TW101"}),
            ("torchwise.toml", 'ignore = ["TW101"]', "Created", {}),
            ("torchwise.toml", "", "Changed", {"new": "TW101"}),
            ("new.py", None, "Deleted", {}),
        ]
        for name, text, kind, codes in steps:
            (tmp_path / name).unlink() if text is None else (tmp_path / name).write_text(text)
            editor.changed_on_disk(tmp_path / name, types.FileChangeType[kind])
            await expect(editor, tmp_path, **codes)


@pytest.mark.parametrize("by", ["progress", "request"])
async def test_typing_goes_first_and_cancelling_keeps_what_was_found(tmp_path, by):
    write(tmp_path, {"a.py": MISMATCH, "endless.py": "", "z.py": MISMATCH})
    async with start_editor(tmp_path, command=("-c", ENDLESS_SERVER)) as editor:
        params = types.ExecuteCommandParams(CHECK)
        checking = asyncio.wrap_future(
            editor.client.protocol.send_request(types.WORKSPACE_EXECUTE_COMMAND, params, msg_id="check")
        )
        await expect(editor, tmp_path, a="TW101")
        typed = editor.open("untitled:1", MISMATCH)
        assert await editor.codes(typed) == [("TW101", 3)]
        editor.close(typed)

        [(token, reports)] = editor.client.progress_reports.items()
        if by == "progress":
            editor.client.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))
        else:
            editor.client.cancel_request(types.CancelParams("check"))
        with pytest.raises(JsonRpcException, match="cancel"):
            await asyncio.wait_for(checking, 60)
        assert reports[-1].kind == "end"
        await expect(editor, tmp_path, a="TW101")
        write(tmp_path, {"a.py": ""})
        editor.changed_on_disk(tmp_path / "a.py", types.FileChangeType.Changed)
        await expect(editor, tmp_path)


async def test_a_file_that_crashes_the_analysis_is_not_counted_clean(tmp_path):
    write(tmp_path, {"crash.py": "", "fine.py": ""})
    async with start_editor(tmp_path, command=("-c", ENDLESS_SERVER)) as editor:
        result = await editor.execute(CHECK)
        assert result["message"] == "Checked 2 files: 1 warning."
        await expect(editor, tmp_path, crash="TW004")
