import pytest
from support.lsp_wire import start_wire

from torchwise.ide.snippets import snippets

TEXT = "def f():\n    torchd\n    x = torch\n    torch.\n    other\n"


@pytest.mark.parametrize("expands", [True, False])
def test_snippets_complete_the_first_word_of_a_line(tmp_path, expands):
    uri = (tmp_path / "a.py").as_uri()
    capabilities = {"textDocument": {"completion": {"completionItem": {"snippetSupport": expands}}}}
    with start_wire() as wire:
        assert "completionProvider" in wire.initialize(tmp_path, capabilities=capabilities)["capabilities"]
        wire.open(uri, TEXT)
        items, *others = (wire.at("completion", uri, line, 99)["result"]["items"] for line in (1, 2, 3, 4, 50))
    assert others == [[]] * 4
    assert [item["label"] for item in items] == [snippet.prefix for snippet in snippets()]
    for item, snippet in zip(items, snippets(), strict=True):
        edit = item["textEdit"]
        assert (edit["range"]["start"], item["insertTextFormat"]) == ({"line": 1, "character": 4}, 1 + expands)
        if expands:
            assert edit["newText"] == snippet.body
        else:
            compile(f"def f():\n    {edit['newText']}", "a.py", "exec")


def test_a_client_that_loads_them_itself_gets_no_completions(tmp_path):
    with start_wire() as wire:
        result = wire.initialize(tmp_path, initializationOptions={"snippets": False})
        assert "completionProvider" not in result["capabilities"]
