from pathlib import Path

import pytest
from lsprotocol import types
from pygls.uris import to_fs_path
from support.lsp_editor import MISMATCH, span, start_editor

from torchwise.ide.cards import cards
from torchwise.ide.catalog import find_rule, titled_page

pytestmark = pytest.mark.asyncio

USES = {
    "torch.Tensor.view": "x.view(6)",
    "torch.Tensor.reshape": "x.reshape(6)",
    "torch.Tensor.contiguous": "x.contiguous()",
    "torch.Tensor.expand": "x.expand(4, 2, 3)",
    "torch.Tensor.repeat": "x.repeat(2, 2)",
    "torch.Tensor.to": "x.to('cpu')",
    "torch.Tensor.cuda": "x.cuda()",
    "torch.reshape": "th.reshape(x, (6,))",
    "torch.from_numpy": "th.from_numpy(array)",
    "torch.as_tensor": "th.as_tensor(array)",
    "torch.tensor": "th.tensor([1])",
    "torch.Tensor": "th.Tensor([1])",
    "torch.nn.Module.to": "net.to('cpu')",
    "torch.nn.Module.cuda": "net.cuda()",
    "torch.nn.Module.register_buffer": "net.register_buffer('b', x)",
}
SETUP = "import numpy as np, torch as th\nx, array, net = th.zeros(2, 3), np.zeros(3), th.nn.Linear(2, 2)\n"
SAFE_FIXES = "import torch\n\ndef f(x: torch.Tensor):\n    y = x + torch.ones(3)  # é\n    return y * torch.zeros(3)\n"


async def hover_on(editor, uri, call):
    name = call.partition("(")[0].rpartition(".")[2]
    start = editor.find(uri, call).start
    return name, await editor.hover(uri, types.Position(start.line, start.character + call.index(name + "(") + 1))


async def test_each_card_shows_on_its_name(tmp_path):
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", SETUP + "".join(f"_ = '😀', {call}\n" for call in USES.values()))
        for api, call in USES.items():
            name, shown = await hover_on(editor, uri, call)
            assert shown, api
            assert cards()[api].title in shown.contents.value and editor.text_at(uri, shown.range) == name


async def test_no_card_on_what_is_not_torchs(tmp_path):
    calls = ["array.reshape(3)", "array.view()", "np.repeat(array, 2)", "Own().to(1)", "unknown.view(1)"]
    own = "class Own(th.nn.Module):\n    def to(self, n): pass\n"
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", SETUP + own + "\n".join(calls) + "\n'x.view(1)'\n")
        for call in [*calls, "x.view(1)"]:
            assert (await hover_on(editor, uri, call))[1] is None, call
        assert await editor.hover(uri, types.Position(99, 99)) is None
        assert await editor.hover((tmp_path / "closed.py").as_uri(), types.Position(0, 0)) is None


@pytest.mark.parametrize("chosen", [0, -1], ids=["fix", "ignore"])
async def test_the_first_action_is_the_preferred_fix_and_the_last_ignores_the_line(tmp_path, chosen):
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH.replace("b =", "_ = '😀'; b =").replace("\n", "\r\n"))
        offered = await editor.actions(uri)
        assert [action for action in offered if action.is_preferred] == offered[:1]
        assert offered[-1].title == "Ignore TW101 (device-mismatch) on this line"
        assert [action.title for action in offered if action.command] == ["Explain TW101 (device-mismatch)"]
        assert await editor.actions(uri, span(0, 0, 0, 0)) == []
        editor.apply(offered[chosen])
        assert await editor.diagnostics(uri) == []
        compile(editor.texts[uri], "a.py", "exec")
        assert "\n" not in editor.texts[uri].replace("\r\n", "")


async def test_fix_all_applies_the_safe_fixes_only_when_asked(tmp_path):
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", SAFE_FIXES)
        before = await editor.diagnostics(uri)
        assert {action.kind for action in await editor.actions(uri)} == {"quickfix"}
        [action] = await editor.actions(uri, span(0, 0, 0, 0), only=["source.fixAll"])
        editor.save(uri)
        assert await editor.diagnostics(uri) == before
        editor.apply(action)
        assert editor.texts[uri].count("device=") == 2 and "# é" in editor.texts[uri]
        assert await editor.actions(uri, span(0, 0, 0, 0), only=["source.fixAll"]) == []


async def test_explain_opens_the_rules_page(tmp_path):
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH)
        (command,) = [action.command for action in await editor.actions(uri) if action.title.startswith("Explain")]
        await editor.client.workspace_execute_command_async(
            types.ExecuteCommandParams(command.command, command.arguments)
        )
        (shown,) = editor.client.shown_documents
        assert Path(to_fs_path(shown.uri)).read_text(encoding="utf-8") == titled_page(find_rule("TW101"))
        assert (await editor.diagnostics(uri))[0].code_description.href == shown.uri


async def test_a_client_with_commands_shows_the_page_itself(tmp_path):
    async with start_editor(tmp_path, options={"commands": True}) as editor:
        [found] = await editor.diagnostics(editor.open(tmp_path / "a.py", MISMATCH))
        assert found.code_description.href == "command:torchwise.showRule?%5B%22TW101%22%5D"
        page = await editor.execute("torchwise.explainRule", "device-mismatch")
        assert (page["markdown"], editor.client.shown_documents) == (titled_page(find_rule("TW101")), [])
