"""Times the start of the server to its first squiggle, against a bare pygls server that publishes a fixed one.

Usage: python benchmarks/start.py EXTENSION   (a .vsix, or this checkout after `python scripts/bundle.py`)

Both run from a fresh copy of the extension's libraries, which hold bytecode for the Python that bundled them.
For any other version the first start compiles them, and removing the bytecode times that.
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

ROUNDS = 5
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


def install(extension: Path, folder: Path, *, bytecode: bool = True) -> list[tuple[object, ...]]:
    """The arguments that start each server."""
    bundled = folder / "extension" / "bundled"
    shutil.rmtree(folder / "extension", ignore_errors=True)
    if extension.is_dir():
        shutil.copytree(extension / "bundled", bundled)
    else:
        with zipfile.ZipFile(extension) as archive:
            archive.extractall(folder)
    for cache in [] if bytecode else list(bundled.rglob("__pycache__")):
        shutil.rmtree(cache)
    return [(bundled / "launch.py", "server"), ("-c", BARE, bundled / "libs")]


def main(extension: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, project = Path(name), Path(name, "project")
        project.mkdir()
        rounds = []
        for _ in range(ROUNDS):
            times = [first_squiggle(project, *install(extension, folder, bytecode=False)[0])]
            ours, bare = install(extension, folder)
            times += [first_squiggle(project, *command) for command in (ours, ours, bare)]
            rounds.append([*times, first_squiggle(project, *install(extension, folder, bytecode=False)[1])])
    compiling, first, later, bare_time, bare_compiling = map(statistics.median, zip(*rounds, strict=True))
    print(f"bare pygls {bare_time:.2f} s; without bytecode {bare_compiling:.2f} s")
    for label, time_taken in {"first start": first, "later starts": later, "first without bytecode": compiling}.items():
        print(f"{label}: {time_taken:.2f} s ({time_taken / bare_time:.1f}x)")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
