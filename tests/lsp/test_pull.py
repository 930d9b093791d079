import pytest
from lsprotocol import types
from support.lsp_editor import MISMATCH, start_editor, until

pytestmark = pytest.mark.asyncio

HELPER = "import torch\ndef make():\n    return torch.ones(3)\n"
USER = "import torch\nfrom helper import make\nc = torch.zeros(3).cuda() + make()\n"


async def codes(editor, uri):
    return [found.code for found in (await editor.pull(uri)).items]


async def after_refresh(editor, change):
    before = editor.client.diagnostic_refresh_count
    change()
    await until(lambda: editor.client.diagnostic_refresh_count > before)


@pytest.mark.parametrize(
    ("can_refresh", "wish", "pulls"), [(False, None, False), (False, "pull", True), (True, "push", False)]
)
async def test_pull_is_for_clients_that_can_be_told_to_refresh_or_ask_for_it(tmp_path, can_refresh, wish, pulls):
    async with start_editor(tmp_path, pulls=can_refresh, options={"diagnostics": wish}) as editor:
        await editor.hover(editor.open(tmp_path / "a.py", MISMATCH), types.Position(0, 0))
        assert (bool(editor.capabilities.diagnostic_provider), bool(editor.pushed())) == (pulls, not pulls)


async def test_a_pull_gives_the_newest_findings_and_nothing_is_pushed(tmp_path):
    async with start_editor(tmp_path, pulls=True) as editor:
        assert editor.capabilities.diagnostic_provider.inter_file_dependencies
        uri = editor.open(tmp_path / "a.py", MISMATCH)
        first = await editor.pull(uri)
        assert [found.code for found in first.items] == ["TW101"]
        editor.replace(uri, "a + b", "a + b  # the same findings")
        assert (await editor.pull(uri, first.result_id)).kind == "unchanged"
        waiting = editor.client.text_document_diagnostic(
            types.DocumentDiagnosticParams(types.TextDocumentIdentifier(editor.open(tmp_path / "b.py", MISMATCH)))
        )
        editor.replace(uri, "a + b", "a + a")
        assert list((await editor.pull(uri, first.result_id)).items) == []
        await until(waiting.done)
        assert len(waiting.result().items) == 1
        assert await codes(editor, (tmp_path / "closed.py").as_uri()) == []
        assert (editor.client.published, editor.client.diagnostic_refresh_count) == ([], 0)


async def test_another_file_a_setting_or_another_cell_brings_a_refresh(tmp_path):
    async with start_editor(tmp_path, pulls=True) as editor:
        helper, user = editor.open(tmp_path / "helper.py", HELPER), editor.open(tmp_path / "main.py", USER)
        assert await codes(editor, user) == ["TW101"]
        await after_refresh(editor, lambda: editor.configure(ignore=["TW101"]))
        assert await codes(editor, user) == []
        await after_refresh(editor, editor.configure)
        assert await codes(editor, user) == ["TW101"]
        await after_refresh(editor, lambda: editor.replace(helper, "(3)", "(3).cuda()"))
        assert await codes(editor, user) == []

        making, using = editor.open_notebook(tmp_path / "n.ipynb", *MISMATCH.split("c = "))
        assert await codes(editor, using) == ["TW101"]
        await after_refresh(editor, lambda: editor.replace(making, ".cuda()", ""))
        assert await codes(editor, using) == []


async def test_a_workspace_result_gives_way_when_its_file_is_opened(tmp_path):
    (file := tmp_path / "a.py").write_text(MISMATCH)
    async with start_editor(tmp_path, pulls=True) as editor:
        await editor.execute("torchwise.checkWorkspace")
        assert editor.pushed() == {file.as_uri(): ["TW101"]}
        assert await codes(editor, editor.open(file, MISMATCH)) == ["TW101"]
        assert editor.pushed() == {}
