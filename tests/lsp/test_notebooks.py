import pytest
from lsprotocol import types
from support.lsp_editor import span, start_editor

pytestmark = pytest.mark.asyncio

CELLS = ("%matplotlib inline\nimport torch", "#md (", "a = torch.zeros(3).cuda()\nb = torch.ones(3)", "\nc = a + b")


async def test_findings_cross_cells_and_follow_edits(tmp_path):
    async with start_editor(tmp_path) as editor:
        _, _, making, using = editor.open_notebook(tmp_path / "n.ipynb", *CELLS)
        [found] = await editor.diagnostics(using)
        assert editor.text_at(using, found.range) == "a + b"
        assert "cell 3, line 2" in found.message
        assert {related.location.uri for related in found.related_information} == {making}
        editor.replace(making, ".cuda()", "")
        assert await editor.diagnostics(using) == []


async def test_cells_come_and_go(tmp_path):
    async with start_editor(tmp_path) as editor:
        cells = editor.open_notebook(tmp_path / "n.ipynb", *CELLS)
        editor.splice_cells(0, [], "broken = [", "#md")
        assert "cell 5, line 2" in (await editor.diagnostics(cells[3]))[0].message
        editor.splice_cells(5, [cells[3]])
        await editor.diagnostics(cells[0])
        assert await editor.diagnostics(cells[3]) == []


async def test_closing_clears_every_cell(tmp_path):
    async with start_editor(tmp_path) as editor:
        cells = editor.open_notebook(tmp_path / "n.ipynb", *CELLS)
        assert await editor.codes(cells[3]) == [("TW101", 1)]
        editor.client.notebook_document_did_close(
            types.DidCloseNotebookDocumentParams(
                types.NotebookDocumentIdentifier(editor.notebook), [types.TextDocumentIdentifier(uri) for uri in cells]
            )
        )
        assert await editor.codes(cells[3]) == []


async def test_hover_and_fixes_use_each_cells_own_positions(tmp_path):
    async with start_editor(tmp_path) as editor:
        _, _, making, using = editor.open_notebook(tmp_path / "n.ipynb", *CELLS)
        name = editor.find(making, "cuda")
        assert (await editor.hover(making, name.start)).range == name
        assert await editor.actions(making, span(0, 0, 1, 17)) == []
        editor.apply((await editor.actions(using))[0])
        assert await editor.diagnostics(using) == []
        compile(editor.texts[making] + editor.texts[using], "cells", "exec")


async def test_moving_a_cell_changes_what_flows_into_the_others(tmp_path):
    async with start_editor(tmp_path) as editor:
        *_, using, moving = editor.open_notebook(tmp_path / "n.ipynb", *CELLS, "b = b.cuda()")
        assert await editor.codes(using) == [("TW101", 1)]
        editor.reorder_cells(3, moving, using)
        assert await editor.codes(using) == []
        editor.reorder_cells(3, using, moving)
        assert await editor.codes(using) == [("TW101", 1)]
        [inserted] = editor.splice_cells(3, [], "a = a.cpu()")
        assert await editor.codes(using) == []
        editor.splice_cells(3, [inserted])
        assert await editor.codes(using) == [("TW101", 1)]


async def test_a_cell_counts_only_while_it_is_python_code(tmp_path):
    async with start_editor(tmp_path) as editor:
        first, *_, using = editor.open_notebook(tmp_path / "n.ipynb", *CELLS)
        steps = [
            lambda: editor.set_cell_kind(using, types.NotebookCellKind.Markup),
            lambda: editor.set_cell_kind(using, types.NotebookCellKind.Code),
            lambda: editor.set_cell_language(3, using, "sql"),
            lambda: editor.set_cell_language(3, using, "python"),
        ]
        for step, shown in zip(steps, [{}, {using: ["TW101"]}] * 2, strict=True):
            step()
            await editor.hover(first, types.Position(0, 0))
            assert editor.pushed() == shown


async def test_magics_shell_escapes_and_top_level_await_are_ordinary(tmp_path):
    sources = [
        "%load_ext autoreload\n!pip install torch  # it's\nimport asyncio, torch\ntorch.zeros?",
        "%%bash\necho 'a = (' | wc",
        "%%time\na = torch.zeros(3).cuda()\nfiles = !ls\nfor file in files:\n    !echo {file}",
        "await asyncio.sleep(0)\n%time b = torch.ones(3)\nasync with asyncio.Lock():\n    pass",
        "%%capture\n_ = '模型😀'; c = a + b",
    ]
    async with start_editor(tmp_path) as editor:
        *_, using = editor.open_notebook(tmp_path / "n.ipynb", *sources)
        [found] = await editor.diagnostics(using)
        assert editor.text_at(using, found.range) == "a + b" and list(editor.pushed()) == [using]
        editor.apply((await editor.actions(using))[0])
        assert await editor.diagnostics(using) == []


async def test_a_fix_lands_in_the_cell_of_the_cause_after_a_move(tmp_path):
    sources = ["import torch", "b = torch.ones(3)", "a = torch.zeros(3).cuda()", "a + b"]
    async with start_editor(tmp_path) as editor:
        cells = editor.open_notebook(tmp_path / "n.ipynb", *sources)
        editor.reorder_cells(1, cells[2], cells[1])
        editor.splice_cells(0, [], "#md")
        editor.apply(next(action for action in await editor.actions(cells[3]) if "device=" in action.title))
        assert [editor.texts[cell] != source for cell, source in zip(cells, sources, strict=True)] == [0, 1, 0, 0]
        assert await editor.diagnostics(cells[3]) == []


async def test_fix_all_takes_one_cell_or_the_whole_notebook(tmp_path):
    source = "def %s(x: torch.Tensor):\n    return x + torch.ones(3)"
    fixed = source.replace("(3)", "(3, device=x.device)")
    async with start_editor(tmp_path) as editor:
        first, *cells = editor.open_notebook(tmp_path / "n.ipynb", "import torch", *(source % name for name in "fgh"))
        assert await editor.actions(first, span(0, 0, 0, 0), only=["source.fixAll"]) == []
        editor.apply(*await editor.actions(cells[1], only=["source.fixAll"]))
        assert [editor.texts[cell] for cell in cells] == [source % "f", fixed % "g", source % "h"]
        editor.apply(*await editor.actions(first, span(0, 0, 0, 0), only=["notebook.source.fixAll"]))
        assert [editor.texts[cell] for cell in cells] == [fixed % name for name in "fgh"]
