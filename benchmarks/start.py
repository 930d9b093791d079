"""Times the start of the server to its first squiggle, against a bare pygls server that publishes a fixed one.

Usage: python benchmarks/start.py EXTENSION   (a .vsix, or this checkout after `python scripts/bundle.py`)

Both run from a fresh copy of the extension's libraries, which hold bytecode for the Python that bundled them.
For any other version the first start compiles them, and removing the bytecode times that.
Each start is compared with the bare server's under the same conditions.
"""

from __future__ import annotations

import os
import shutil
import statistics
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from client import Client

ROUNDS = 5
CONDITIONS = {
    "the Python that bundled": {"bytecode": True, "writable": True},
    "another Python": {"bytecode": False, "writable": True},
    "another Python, read-only": {"bytecode": False, "writable": False},
}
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


def first_squiggle(folder: Path, *arguments: object) -> float:
    started, project = time.perf_counter(), folder / "project"
    environment = {**os.environ, "TORCHWISE_CACHE_DIR": str(folder / "cache")}
    with Client(project, [sys.executable, "-I", "-S", *map(str, arguments)], environment) as client:
        client.published(client.open(project / "main.py", PROGRAM), line=1)
        return time.perf_counter() - started


def install(extension: Path, folder: Path, *, bytecode: bool, writable: bool) -> Path:
    """Empties the folder first, and returns where the launcher is."""
    shutil.rmtree(folder)
    (folder / "project").mkdir(parents=True)
    bundled = folder / "extension" / "bundled"
    if extension.is_dir():
        shutil.copytree(extension / "bundled", bundled)
    else:
        with zipfile.ZipFile(extension) as archive:
            archive.extractall(folder)
    for cache in [] if bytecode else list(bundled.rglob("__pycache__")):
        shutil.rmtree(cache)
    for package in () if writable else {path.parent for path in bundled.rglob("*.py")}:
        (package / "__pycache__").touch()  # Permissions would not stop root.
    return bundled


def starts(extension: Path, folder: Path, **conditions: bool) -> list[float]:
    """Our first and second start, then the bare server's."""
    bundled = install(extension, folder, **conditions)
    times = [first_squiggle(folder, bundled / "launch.py", "server") for _ in range(2)]
    install(extension, folder, **conditions)
    return times + [first_squiggle(folder, "-c", BARE, bundled / "libs") for _ in range(2)]


def main(extension: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        for label, conditions in CONDITIONS.items():
            rounds = [starts(extension, Path(name), **conditions) for _ in range(ROUNDS)]
            first, later, bare_first, bare_later = map(statistics.median, zip(*rounds, strict=True))
            for which, ours, bare in [("first", first, bare_first), ("later", later, bare_later)]:
                print(f"{label}, {which} start: {ours:.2f} s, bare pygls {bare:.2f} s ({ours / bare:.1f}x)")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] and Path(sys.argv[1]).exists() else sys.exit(__doc__)
