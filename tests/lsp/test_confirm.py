import pytest
from support.lsp_editor import MISMATCH, span, start_editor

pytestmark = pytest.mark.asyncio

CONFIRM = {"confirm": True}
UNCALLED = "import torch\ndef f(x: torch.Tensor):\n    return x + torch.ones(4)"


def send(editor, uri, line, kind, *, flagged=True, at=None, **fields):
    failing_uri, failing_line = at or (uri, line)
    verdict = {"verdict": kind, "backend": "simulated", "path": "a.py", "cell": None, "line": failing_line}
    verdict |= {"message": "", "tensors": [], "device": "cuda:0", "card": None, "uri": failing_uri, **fields}
    editor.client.protocol.notify(
        "torchwise/verdict", {"uri": uri, "line": line, "flagged": flagged, "verdict": verdict}
    )


async def commands(editor, uri):
    offered = [action.command for action in await editor.actions(uri) if action.command]
    return {command.command: command.arguments[0] for command in offered if not command.title.startswith("Explain")}


async def test_lenses_and_actions_need_a_client_that_can_run_code(tmp_path):
    text = f"# %%\n{MISMATCH}# %% [markdown]\n# text\n# %% last\n"
    async with start_editor(tmp_path, options=CONFIRM) as editor:
        uri = editor.open(tmp_path / "a.py", text)
        assert [
            (lens.range.start.line, lens.command.command, list(lens.command.arguments))
            for lens in await editor.lenses(uri)
        ] == [(line - 1, "torchwise.confirm", [{"uri": uri, "line": line, "flagged": False}]) for line in (1, 8)]
        assert await commands(editor, uri) == {"torchwise.confirm": {"uri": uri, "line": 5, "flagged": True}}
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", text)
        assert not await editor.lenses(uri) and not await commands(editor, uri)


async def test_a_verdict_stays_on_its_squiggle_until_the_code_changes(tmp_path):
    async with start_editor(tmp_path, options=CONFIRM) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH)
        [plain] = await editor.diagnostics(uri)

        async def note():
            [found] = await editor.diagnostics(uri)
            return found.message.removeprefix(plain.message).strip()

        tensor = {"name": "b", "device": "cpu", "shape": [3], "dtype": "float32", "origin": "made on line 3"}
        send(editor, uri, 4, "mismatch", tensors=[tensor])
        assert await note() == "This was reproduced on simulated CUDA. `b` was on cpu (made on line 3)."
        send(editor, uri, 4, "mismatch", backend="cuda", card="Card 9")
        editor.save(uri)
        assert await note() == "This was confirmed on cuda:0 (Card 9)."
        honest = {
            "passed": "passed this line with no mismatch. Other inputs or devices may still fail.",
            "not-reached": "never reached this line, which refutes nothing.",
            "timeout": "timed out, so it proves nothing either way.",
            "error": "stopped with an error at line 2 of a.py, so it proves nothing either way. KeyError: 1.",
        }
        for kind, words in honest.items():
            send(editor, uri, 4, kind, at=(uri, 2), message="KeyError: 1")
            assert await note() == f"The run on simulated CUDA {words}"
        editor.edit(uri, span(4, 0, 4, 0), "#")
        assert await note() == ""


async def test_a_mismatch_elsewhere_does_not_confirm_the_flagged_line(tmp_path):
    async with start_editor(tmp_path, options=CONFIRM) as editor:
        uri = editor.open(tmp_path / "a.py", "setup()\n" + MISMATCH)
        send(editor, uri, 5, "mismatch", at=(uri, 1), message="Expected one device")
        flagged, own = await editor.diagnostics(uri)
        assert "proves nothing about this one" in flagged.message and "reproduced" not in flagged.message
        assert (own.code, editor.text_at(uri, own.range)) == ("confirm", "setup()")
        assert own.message == "Device mismatch, reproduced on simulated CUDA. Expected one device."


async def test_a_failure_in_a_closed_file_is_shown_where_the_run_began(tmp_path):
    helper = tmp_path / "helper.py"
    helper.write_text("def f(x):\n    x += 1\n")
    async with start_editor(tmp_path, options=CONFIRM) as editor:
        uri = editor.open(tmp_path / "a.py", "# %%\nimport helper\n")
        send(editor, uri, 1, "inplace", flagged=False, at=(helper.as_uri(), 2))
        [own] = await editor.diagnostics(uri)
        [related] = own.related_information
        assert (own.range.start.line, related.location.uri, related.location.range) == (
            0,
            helper.as_uri(),
            span(1, 4, 1, 10),
        )
        editor.replace(editor.open(helper, helper.read_text()), "+=", "= x +")
        assert await editor.diagnostics(uri) == []


async def test_malformed_verdicts_are_ignored(tmp_path):
    async with start_editor(tmp_path, options=CONFIRM) as editor:
        uri = editor.open(tmp_path / "a.py", "a = 1\n")
        editor.client.protocol.notify("torchwise/verdict", {"uri": 3})
        send(editor, uri, 1, "mismatch", backend=None)
        send(editor, uri, 99, "mismatch")
        assert await editor.diagnostics(uri) == []
        assert sum("malformed" in entry.message for entry in editor.client.log_messages) == 2


async def test_verdicts_in_a_notebook(tmp_path):
    async with start_editor(tmp_path, options=CONFIRM) as editor:
        first, text, second = editor.open_notebook(tmp_path / "n.ipynb", "x = 1", "#md", MISMATCH)
        assert (await commands(editor, second))["torchwise.confirm"] == {"uri": second, "line": 4, "flagged": True}
        send(editor, second, 1, "mismatch", flagged=False, at=(second, 4))
        send(editor, editor.notebook, 1, "timeout", flagged=False, at=(None, None))
        editor.replace(text, "md", "md, more")
        assert "timed out" in (await editor.diagnostics(first))[0].message
        assert "reproduced on simulated CUDA" in (await editor.diagnostics(second))[0].message
        editor.replace(first, "1", "2")
        assert "reproduced" not in (await editor.diagnostics(second))[0].message


async def test_an_uncalled_function_gets_a_calling_cell(tmp_path):
    call = 'f(torch.randn(4, 4, device="cuda"))'
    async with start_editor(tmp_path, options=CONFIRM) as editor:
        uri = editor.open(tmp_path / "a.py", UNCALLED)
        editor.apply(*(action for action in await editor.actions(uri) if action.title.startswith("Insert a cell")))
        assert editor.texts[uri].startswith(f"{UNCALLED}\n\n\n# %%\n") and editor.texts[uri].endswith(f"\n{call}\n")
        assert len(await editor.lenses(uri)) == 1

        defining, last = editor.open_notebook(tmp_path / "n.ipynb", UNCALLED, "x = 1")
        argument = (await commands(editor, defining))["torchwise.insertCell"]
        assert argument["uri"] == last and argument["text"].endswith(call)
