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


async def test_fix_all(tmp_path):
    async with start_editor(tmp_path) as editor:
        source = "def f(x: torch.Tensor):\n    return x + torch.ones(3)"
        _, cell = editor.open_notebook(tmp_path / "n.ipynb", "import torch", source)
        editor.apply(*await editor.actions(cell, only=["source.fixAll"]))
        assert editor.texts[cell] == source.replace("(3)", "(3, device=x.device)")
