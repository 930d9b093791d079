"""A file whose analysis takes long is answered from a draft, or from what was known before the edit."""

import asyncio

import pytest
from lsprotocol import types
from support.lsp_editor import span, start_editor, until

TEXT = """\
import torch

def make():
    size = 3
    return torch.ones(size)

def use():
    weights = torch.zeros(3, 7)
    return make() + torch.ones(3), weights
"""
# Every file counts as large, and `use` does not run while the file named by the first argument exists.
SERVER = """
import os, sys, time
from torchwise.cli.main import main
from torchwise.ide import running, session

session.SPARE_STEPS = session.LARGE_STEPS = 0
run = running.Runner.run

def held(self, entry):
    while entry.function and entry.function.name == "use" and os.path.exists(sys.argv[1]):
        self._poll()
        time.sleep(0.01)
    return run(self, entry)

running.Runner.run = held
sys.exit(main(["server"]))
"""
EDITED = "    bad = torch.ones(2).long().to('cuda') + torch.ones(2)\n    return torch.ones(size, device='cuda')"
pytestmark = pytest.mark.asyncio


def loud(diagnostics):
    return sorted(found.range.start.line for found in diagnostics if found.severity <= types.DiagnosticSeverity.Warning)


async def edit_while_held(editor, folder):
    uri = editor.open(folder / "main.py", TEXT)
    assert await editor.hover(uri, types.Position(7, 5))
    (folder / "hold").touch()
    editor.replace(uri, "    return torch.ones(size)", EDITED)
    return uri


async def test_the_edited_function_is_published_before_its_callers(tmp_path):
    async with start_editor(tmp_path, command=("-c", SERVER, str(tmp_path / "hold"))) as editor:
        uri = await edit_while_held(editor, tmp_path)
        await until(lambda: editor.client.published[-1].version == 2)
        assert loud(editor.client.published[-1].diagnostics) == [4]
        assert any(action.edit for action in await editor.actions(uri, span(4, 0, 4, 99), ["quickfix"]))
        (tmp_path / "hold").unlink()
        await until(lambda: loud(editor.client.published[-1].diagnostics) == [4, 9])


async def test_a_client_that_pulls_gets_the_draft_and_is_told_to_pull_again(tmp_path):
    async with start_editor(tmp_path, pulls=True, command=("-c", SERVER, str(tmp_path / "hold"))) as editor:
        asked = asyncio.Event()
        editor.client.protocol.fm.features[types.WORKSPACE_DIAGNOSTIC_REFRESH] = lambda params: asked.set()
        uri = await edit_while_held(editor, tmp_path)
        assert loud((await editor.pull(uri)).items) == [4]
        (tmp_path / "hold").unlink()
        await asyncio.wait_for(asked.wait(), 60)
        assert loud((await editor.pull(uri)).items) == [4, 9]


async def test_a_hover_says_when_it_is_from_before_the_edit(tmp_path):
    async with start_editor(tmp_path, command=("-c", SERVER, str(tmp_path / "hold"))) as editor:
        uri = await edit_while_held(editor, tmp_path)
        hover = await editor.hover(uri, types.Position(8, 5))
        assert editor.text_at(uri, hover.range) == "weights"
        assert "7" in hover.contents.value and "From before" in hover.contents.value
        on_the_edit = asyncio.ensure_future(editor.hover(uri, types.Position(4, 5)))
        (tmp_path / "hold").unlink()
        assert "From before" not in (await on_the_edit).contents.value
        assert "From before" not in (await editor.hover(uri, types.Position(8, 5))).contents.value


async def test_moving_the_cursor_does_not_wait_for_the_analysis(tmp_path):
    async with start_editor(tmp_path, command=("-c", SERVER, str(tmp_path / "hold"))) as editor:
        uri = await edit_while_held(editor, tmp_path)
        editor.replace(uri, "3, 7", "3, 8")
        context = types.CodeActionContext([], trigger_kind=types.CodeActionTriggerKind.Automatic)
        params = types.CodeActionParams(types.TextDocumentIdentifier(uri), span(8, 0, 8, 0), context)
        assert not await asyncio.wait_for(editor.client.text_document_code_action_async(params), 60)
        (tmp_path / "hold").unlink()


async def test_a_quick_fix_away_from_the_edit_does_not_wait_and_follows_its_lines(tmp_path):
    text = TEXT + "\ndef other():\n    return torch.ones(2, device='cuda') + torch.ones(2)\n"
    async with start_editor(tmp_path, command=("-c", SERVER, str(tmp_path / "hold"))) as editor:
        uri = editor.open(tmp_path / "main.py", text)
        assert loud(await editor.diagnostics(uri)) == [11]
        (tmp_path / "hold").touch()
        editor.replace(uri, "3, 7)", "3, 8)\n    spare = 1")
        early = await editor.actions(uri, span(12, 0, 12, 99), ["quickfix"])
        assert editor.client.published[-1].version == 1
        on_the_edit = asyncio.ensure_future(editor.actions(uri, span(8, 0, 8, 0), ["quickfix"]))
        assert not (await asyncio.wait([on_the_edit], timeout=0.1))[0]
        (tmp_path / "hold").unlink()
        await on_the_edit
        late = await editor.actions(uri, span(12, 0, 12, 99), ["quickfix"])
        assert any(action.edit for action in early)
        assert [(action.title, action.edit) for action in early] == [(action.title, action.edit) for action in late]


PATIENT_SERVER = """
import sys
from torchwise.cli.main import main
from torchwise.lsp.scheduler import Scheduler

invalidate = Scheduler.invalidate
Scheduler.invalidate = lambda self, paths, delay=0: invalidate(self, paths, delay=3600 * len(self.results))
sys.exit(main(["server"]))
"""


async def test_a_quick_fix_ends_the_wait_for_another_edit(tmp_path):
    async with start_editor(tmp_path, command=("-c", PATIENT_SERVER)) as editor:
        uri = editor.open(tmp_path / "main.py", TEXT)
        await editor.diagnostics(uri)
        editor.replace(uri, "    return torch.ones(size)", EDITED)
        offered = await asyncio.wait_for(editor.actions(uri, span(4, 0, 4, 99), ["quickfix"]), 60)
        assert any(action.edit for action in offered)


LOADING_SERVER = SERVER.replace(
    "sys.exit(",
    """\
from torchwise.ide.cards import Signatures

def held(self, entry):
    while self._records_facts and "3, 7" in self._file.document.text:
        open(sys.argv[1], "w").close()
        self._poll()
        time.sleep(0.01)
    return run(self, entry)

running.Runner.run = held
Signatures.load = lambda *arguments: os.remove(sys.argv[1])
sys.exit(""",
)


async def test_signatures_are_still_read_ahead_if_an_edit_interrupts_the_first_facts(tmp_path):
    async with start_editor(tmp_path, command=("-c", LOADING_SERVER, str(tmp_path / "recording"))) as editor:
        uri = editor.open(tmp_path / "main.py", TEXT)
        await until((tmp_path / "recording").exists)
        editor.replace(uri, "3, 7", "3, 8")
        await until(lambda: not (tmp_path / "recording").exists())
