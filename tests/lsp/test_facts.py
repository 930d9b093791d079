"""Hovers on variables, and inlay hints."""

import json
import re
from urllib.parse import unquote

import pytest
from lsprotocol import types
from support.lsp_editor import span, start_editor, until

pytestmark = pytest.mark.asyncio

HELPER = "import torch\n\ndef make():\n    return torch.ones(2, 3)\n"
USER = "from helper import make\n_ = '模型😀'; x = make()\ny = x.t()\n"


async def links(editor, uri, name):
    shown = await editor.hover(uri, editor.find(uri, name).start)
    return set(re.findall(r"\]\(<?([^)>]+)>?\)", shown.contents.value))


async def hints(editor, uri, where=None):
    """Each as the text of its line up to it, and then its label."""
    params = types.InlayHintParams(types.TextDocumentIdentifier(uri), where or span(0, 0, 99, 0))
    found = await editor.client.text_document_inlay_hint_async(params)
    before = (editor.text_at(uri, types.Range(types.Position(h.position.line, 0), h.position)) for h in found)
    return [text + hint.label for text, hint in zip(before, found, strict=True)]


async def test_a_variable_links_to_the_lines_that_made_it(tmp_path):
    (folder := tmp_path / "a (é)").mkdir()
    (folder / "helper.py").write_text(HELPER)
    async with start_editor(folder) as editor:
        uri = editor.open(folder / "main.py", USER + "y.sum()\n")
        shown = await editor.hover(uri, editor.find(uri, "x = ").start)
        assert editor.text_at(uri, shown.range) == "x" and "(2, 3)" in shown.contents.value
        assert {f"{(folder / 'helper.py').as_uri()}#L4", f"{uri}#L3"} == await links(editor, uri, "y.sum")


async def test_a_module_names_what_a_move_leaves_behind(tmp_path):
    text = (
        "import torch\nclass Net(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.layer = torch.nn.Linear(2, 2)\n        self.mask = torch.ones(2)\nnet = Net().cuda()\n"
    )
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", text)
        shown = (await editor.hover(uri, editor.find(uri, "net").start)).contents.value
        assert "cuda:0" in shown and "`mask`" in shown


@pytest.mark.parametrize("commands", [False, True])
async def test_a_link_reaches_another_cell(tmp_path, commands):
    async with start_editor(tmp_path, options={"commands": commands}) as editor:
        _, making, using = editor.open_notebook(tmp_path / "n %.ipynb", "#md", "import torch\nx = torch.ones(3)", "x")
        [link] = await links(editor, using, "x")
        if commands:
            command, query = link.split("?")
            place = {"uri": editor.notebook, "cell": 2, "line": 2}
            assert (command, json.loads(unquote(unquote(query)))) == ("command:torchwise.reveal", [place])
        else:
            assert link == making


async def test_a_signature_comes_from_the_users_own_torch(tmp_path):
    (torch := tmp_path / "site-packages/torch").mkdir(parents=True)
    (torch / "__init__.py").write_text("def lgamma(only_in_this_torch): ...\n")
    async with start_editor(tmp_path, options={"sitePackages": [str(torch.parent)]}) as editor:
        uri = editor.open(tmp_path / "a.py", "import torch\ntorch.lgamma(torch.ones(3))\n")

        async def has_signature():
            return "only_in_this_torch" in (await editor.hover(uri, editor.find(uri, "lgamma").start)).contents.value

        await until(has_signature)


async def test_hints_keep_to_the_range_and_are_refreshed_when_another_file_or_the_setting_changes(tmp_path):
    async with start_editor(tmp_path) as editor:
        helper, uri = editor.open(tmp_path / "helper.py", HELPER), editor.open(tmp_path / "main.py", USER)
        first, second = await hints(editor, uri)
        assert first.startswith("_ = '模型😀'; x: (2, 3)") and second == "y: (3, 2)"
        assert await hints(editor, uri, span(2, 0, 2, 9)) == [second]

        editor.replace(helper, "2, 3", "2, 5")
        await until(lambda: len(editor.client.hint_refreshes) == 1)
        assert (await hints(editor, uri))[1] == "y: (5, 2)"

        for count, is_on in enumerate((False, True), 2):
            editor.configure(inlayHints=is_on)
            await until(lambda count=count: len(editor.client.hint_refreshes) == count)
            assert bool(await hints(editor, uri)) == is_on


async def test_hints_in_cells(tmp_path):
    async with start_editor(tmp_path) as editor:
        making, using = editor.open_notebook(tmp_path / "n.ipynb", "import torch\nx = torch.ones(2, 3)", "y = x.t()")
        assert await hints(editor, using) == ["y: (3, 2)"]
        editor.replace(making, "2, 3", "2, 5")
        await until(lambda: editor.client.hint_refreshes)
        assert await hints(editor, using) == ["y: (5, 2)"]
