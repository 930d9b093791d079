"""An editor that dies leaves no process and no file behind."""

import os
import subprocess
import sys

import pytest
from support.lsp_editor import MISMATCH
from support.lsp_wire import PATIENCE, start_wire

STUCK_SERVER = """
import sys
from torchwise.cli.main import main
from torchwise.ide.analysis import Analyzer

analyze = Analyzer.analyze

def stuck(self, path, **options):
    while path.name == "stuck.py":
        pass
    return analyze(self, path, **options)

Analyzer.analyze = stuck
sys.exit(main(["server"]))
"""
LINKS = {"textDocument": {"publishDiagnostics": {"codeDescriptionSupport": True}}}


@pytest.mark.parametrize("how", ["input closed", "half a message", "process gone", "terminated"])
def test_the_server_ends_even_in_mid_analysis(tmp_path, how):
    (scratch := tmp_path / "scratch").mkdir()
    uri = (tmp_path / "a.py").as_uri()
    with (
        subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as editor,
        start_wire([sys.executable, "-c", STUCK_SERVER], env={**os.environ, "TMPDIR": str(scratch)}) as wire,
    ):
        wire.initialize(tmp_path, processId=editor.pid, capabilities=LINKS)
        wire.open(uri, MISMATCH)
        assert wire.codes(uri) == ["TW101"] and list(scratch.iterdir())
        wire.open((tmp_path / "stuck.py").as_uri(), "")
        wire.request("textDocument/codeLens", {"textDocument": {"uri": uri}})
        if how == "process gone":
            editor.kill()
            editor.wait()
        elif how == "terminated":
            wire.process.terminate()
        else:
            wire.write(b"Content-Length: 500\r\n\r\n{" * (how == "half a message"))
            wire.process.stdin.close()
        assert wire.process.wait(PATIENCE) == 1
    assert list(scratch.iterdir()) == []


def test_an_editor_that_was_never_visible_is_not_watched(tmp_path):
    """As when the server runs in a container."""
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        pass
    with start_wire() as wire:
        wire.initialize(tmp_path, processId=gone.pid)
        with pytest.raises(subprocess.TimeoutExpired):
            wire.process.wait(2.5)
