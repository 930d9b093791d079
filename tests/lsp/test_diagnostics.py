import pytest
from lsprotocol import types
from support.lsp_editor import MISMATCH, span, start_editor

pytestmark = pytest.mark.asyncio

HELPER = "import torch\ndef make():\n    return torch.ones(3)\n"
ON_GPU = HELPER.replace("(3)", "(3).cuda()")
USER = "import torch\nfrom helper import make\nc = torch.zeros(3).cuda() + make()\n"


async def test_findings_follow_edits_with_their_version_and_go_on_close(tmp_path):
    async with start_editor(tmp_path) as editor:
        assert editor.capabilities.text_document_sync.change == types.TextDocumentSyncKind.Incremental
        uri = editor.open(tmp_path / "é a.py", MISMATCH)
        [found] = await editor.diagnostics(uri)
        assert (found.code, found.source, editor.text_at(uri, found.range)) == ("TW101", "torchwise", "a + b")
        assert {related.location.range.start.line for related in found.related_information} == {1, 2}
        editor.replace(uri, "a + b", "a + a")
        assert await editor.diagnostics(uri) == []
        editor.replace(uri, "a + a", "a + b")
        assert await editor.diagnostics(uri) == [found]
        assert [message.version for message in editor.client.published] == [1, 2, 3]
        editor.close(uri)
        assert await editor.diagnostics(uri) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
async def test_positions_in_each_encoding_past_emoji_form_feeds_and_crlf(tmp_path, encoding):
    text = "s = '\u2028'\n\x0c\n" + MISMATCH.replace("c = a + b", "c = '😀é', a + a")
    async with start_editor(tmp_path, encoding=encoding) as editor:
        assert editor.capabilities.position_encoding == encoding
        uri = editor.open(tmp_path / "a.py", text.replace("\n", "\r\n"))
        editor.replace(uri, "+ a", "+ b")
        [found] = await editor.diagnostics(uri)
        assert editor.text_at(uri, found.range) == "a + b"


@pytest.mark.parametrize("typed", ["d = torch.cat([a, b.", "if a.sum() > 'x", "def f(a, b=", "b.view(", 'print(f"""{a'])
async def test_a_half_typed_statement_leaves_the_squiggles_alone(tmp_path, typed):
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH.replace("c = ", "\nc = "))
        before = await editor.diagnostics(uri)
        assert len(before) == 1
        for column, char in enumerate(typed):
            editor.edit(uri, span(3, column, 3, column), char)
            assert await editor.diagnostics(uri) == before, typed[: column + 1]


async def test_a_burst_of_edits_ends_as_a_fresh_open_does(tmp_path):
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", "")
        for index, char in enumerate(MISMATCH):
            *above, line = MISMATCH[:index].split("\n")
            editor.edit(uri, span(len(above), len(line), len(above), len(line)), char)
        typed = await editor.diagnostics(uri)
        versions = [message.version for message in editor.client.published]
        assert versions == sorted(versions) and versions[-1] == editor.versions[uri]
        editor.close(uri)
        assert await editor.diagnostics(editor.open(tmp_path / "a.py", MISMATCH)) == typed != []


async def test_an_unsaved_buffer_wins_and_refreshes_the_files_that_read_it(tmp_path):
    (tmp_path / "helper.py").write_text(ON_GPU)
    async with start_editor(tmp_path) as editor:
        user = editor.open(tmp_path / "main.py", USER)
        assert await editor.codes(user) == []
        helper = editor.open(tmp_path / "helper.py", ON_GPU)
        editor.replace(helper, ".cuda()", "")
        [found] = await editor.diagnostics(user)
        assert helper in [related.location.uri for related in found.related_information]
        editor.close(helper)
        assert await editor.codes(user) == []


async def test_watched_files(tmp_path):
    helper = tmp_path / "helper.py"
    async with start_editor(tmp_path) as editor:
        user = editor.open(tmp_path / "main.py", USER)
        assert await editor.codes(user) == []
        assert types.WORKSPACE_DID_CHANGE_WATCHED_FILES in [entry.method for entry in editor.client.registrations]
        steps = [(HELPER, "Created", 1), (ON_GPU, "Changed", 0), (HELPER, "Changed", 1), (None, "Deleted", 0)]
        for text, kind, findings in steps:
            helper.write_text(text) if text else helper.unlink()
            editor.changed_on_disk(helper, types.FileChangeType[kind])
            assert len(await editor.codes(user)) == findings, kind


async def test_without_a_watcher_saving_catches_up_with_the_disk(tmp_path):
    async with start_editor(tmp_path, watches=False) as editor:
        user = editor.open(tmp_path / "main.py", USER)
        assert await editor.codes(user) == []
        (tmp_path / "helper.py").write_text(HELPER)
        editor.save(user)
        assert await editor.codes(user) == [("TW101", 2)]


async def test_a_document_with_no_file_imports_from_the_folder_and_never_hides_a_real_file(tmp_path):
    (tmp_path / "helper.py").write_text(HELPER)
    async with start_editor(tmp_path) as editor:
        editor.open(f"git:{tmp_path}/helper.py?HEAD", ON_GPU)
        assert await editor.codes(editor.open("untitled:Untitled-1", USER)) == [("TW101", 2)]


FAULTY_SERVER = """
import sys, threading, time
from torchwise.cli.main import main
from torchwise.ide import deadline
from torchwise.ide.analysis import Analyzer, CancelledError

analyze = Analyzer.analyze

def faulty(self, path, *, cancelled, **options):
    text = self.project.document(path).text
    print("noise on stdout")
    if "CRASH" in text:
        raise ZeroDivisionError("a bug of ours")
    while "DEAF" in text:
        pass
    while "ENDLESS" in text:
        if cancelled():
            raise CancelledError
        time.sleep(0.005)
    return analyze(self, path, cancelled=cancelled, **options)

Analyzer.analyze = faulty
deadline.SECONDS_PER_FILE = float(sys.argv[1]) if sys.argv[1:] else 0
sys.exit(main(["server"]))
"""


async def test_a_crash_is_logged_and_the_next_edit_recovers(tmp_path):
    async with start_editor(tmp_path, command=("-c", FAULTY_SERVER)) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH + "CRASH")
        assert await editor.codes(uri) == [("TW004", 0)]
        assert any("a bug of ours" in entry.message for entry in editor.client.log_messages)
        editor.replace(uri, "CRASH", "")
        assert await editor.codes(uri) == [("TW101", 3)]
        assert editor.client.messages == []


async def test_an_analysis_that_never_polls_is_ended_by_the_time_limit(tmp_path):
    async with start_editor(tmp_path, command=("-c", FAULTY_SERVER, "2")) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH + "DEAF")
        [found] = await editor.diagnostics(uri)
        assert found.message == "This file was not checked: it took more than 2 s."
        editor.replace(uri, "DEAF", "")
        assert await editor.codes(uri) == [("TW101", 3)]


FAULTY_ENGINE = """
import sys
from torchwise.cli.main import main
from torchwise.ide.running import Runner

run = Runner._run_worlds
Runner._run_worlds = lambda self, entry, *rest: 1 / 0 if entry.function else run(self, entry, *rest)
sys.exit(main(["server"]))
"""


async def test_a_crash_in_one_function_is_logged_and_costs_only_that_function(tmp_path):
    async with start_editor(tmp_path, command=("-c", FAULTY_ENGINE)) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH + "def f(x: torch.Tensor):\n    return x + torch.ones(3)\n")
        assert await editor.codes(uri) == [("TW101", 3)]
        assert any("a.py:5" in entry.message for entry in editor.client.log_messages)


async def test_requests_are_answered_during_an_analysis_and_an_edit_cancels_it(tmp_path):
    async with start_editor(tmp_path, options={"confirm": True}, command=("-c", FAULTY_SERVER)) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH + "# %%\nENDLESS")
        assert len(await editor.lenses(uri)) == 1
        editor.replace(uri, "ENDLESS", "")
        assert await editor.codes(uri) == [("TW101", 3)]
        assert [message.version for message in editor.client.published] == [2]
