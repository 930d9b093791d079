"""Times the start of the server to its first squiggle, against a bare pygls server that publishes a fixed one.

Usage: python benchmarks/start.py EXTENSION   (a .vsix, or this checkout after `python scripts/bundle.py`)

Both run from a fresh copy of the extension's libraries. The first start also compiles them.
"""

from __future__ import annotations

import shutil
import statistics
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from client import Client

ROUNDS = 9
PROGRAM = "import torch\ntotal = torch.zeros(3).cuda() + torch.ones(3)\n"
BARE = """
import sys
sys.path.insert(0, sys.argv[1])
from lsprotocol import types
from pygls.lsp.server import LanguageServer

server = LanguageServer("bare", "1")

@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def did_open(params):
    found = types.Diagnostic(types.Range(types.Position(1, 0), types.Position(1, 1)), "here")
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, [found], 1))

server.start_io()
"""


def first_squiggle(project: Path, *arguments: object) -> float:
    started = time.perf_counter()
    with Client(project, [sys.executable, "-I", "-S", *map(str, arguments)]) as client:
        client.published(client.open(project / "main.py", PROGRAM), line=1)
        return time.perf_counter() - started


def main(extension: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bundled, project = Path(folder, "extension", "bundled"), Path(folder, "project")
        project.mkdir()
        if extension.is_dir():
            shutil.copytree(extension / "bundled", bundled, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            with zipfile.ZipFile(extension) as archive:
                archive.extractall(folder)
        commands = [(bundled / "launch.py", "server"), ("-c", BARE, bundled / "libs")]
        first = first_squiggle(project, *commands[0])
        rounds = [[first_squiggle(project, *command) for command in commands] for _ in range(ROUNDS)]
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    print(f"bare pygls {bare:.2f} s; torchwise {ours:.2f} s ({ours / bare:.1f}x)")
    print(f"first start after installing {first:.2f} s ({first / bare:.1f}x)")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
