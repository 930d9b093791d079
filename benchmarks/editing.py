"""Times an edit to its published squiggle over LSP, and hovers and code actions during the analysis.

Usage: python benchmarks/editing.py PROJECT FILE FUNCTION   (such as train or Block.forward, or a line's number)
       python benchmarks/editing.py --cells 200             (a generated notebook)

Each edit writes a new device mismatch as the function's first statement, above that line, or in a middle cell.
Nothing is written to disk.
The variable EDITS sets how many there are of each kind.
"""

from __future__ import annotations

import ast
import os
import sys
import tempfile
import time
from pathlib import Path

from client import Client
from measuring import cells, parse_seconds, show

EDITS = int(os.environ.get("EDITS", "20"))
PAUSES = [0.2 + number / EDITS for number in range(EDITS)]
"""Before each edit. They differ, so that edits meet every phase of the work that the server does in a pause."""


def mismatch(indent: str, number: int) -> str:
    return f"{indent}probe = torch.zeros({number + 2}).cuda() + torch.ones({number + 2})\n"


def first_statement(text: str, name: str) -> ast.stmt:
    node = ast.parse(text)
    if name.isdecimal():
        return next(inner for inner in ast.walk(node) if isinstance(inner, ast.stmt) and inner.lineno == int(name))
    for part in name.split("."):
        node = next(inner for inner in node.body if getattr(inner, "name", "") == part)
    return node.body[ast.get_docstring(node) is not None]


def measure(client: Client, uri: str, line: int, indent: str, parse: float) -> None:
    started = time.perf_counter()
    client.settled(uri)
    print(f"one parse {parse * 1e3:.1f} ms; first analysis {time.perf_counter() - started:.2f} s")
    text, started = mismatch(indent, 0) + f"{indent}probe = torch.ones(1)\n", time.perf_counter()
    client.published(uri, client.replace(uri, line, line, text), line)
    show("the first edit there, to its squiggle", [time.perf_counter() - started], parse)
    client.settled(uri)
    client.hover(uri, line, len(indent))
    length = 1
    endings = {
        "within a line": [""],
        "adding or removing a line": ["\n", ""],
        "with a syntax error": [f"{indent}a = (\n"],
    }
    for label, tails in endings.items():
        first, last = [], []
        for number in range(EDITS):
            time.sleep(PAUSES[number])
            text, started = mismatch(indent, number + 1) + tails[number % len(tails)], time.perf_counter()
            client.published(uri, client.replace(uri, line, line + length, text), line)
            first.append(time.perf_counter() - started)
            client.settled(uri)
            last.append(time.perf_counter() - started)
            length = text.count("\n")
        show(f"edit {label}, to its squiggle", first, parse)
        show("  to the end of the analysis", last, parse)
    requests = {
        "hover": lambda: client.hover(uri, line + 1, len(indent)),
        "code action, as the cursor moves,": lambda: client.actions(uri, line + 1, automatic=True),
        "quick fix, asked for,": lambda: client.actions(uri, line + 1),
        "quick fix on the edited line": lambda: client.actions(uri, line),
    }
    for label, request in requests.items():
        times = []
        for number in range(EDITS):
            client.replace(uri, line, line + length, mismatch(indent, number + 50))
            time.sleep(0.005 * number)
            started, length = time.perf_counter(), 1
            request()
            times.append(time.perf_counter() - started)
        show(f"{label} 0 to {5 * EDITS} ms after an edit", times, parse)


def main(arguments: list[str]) -> None:
    if arguments[0] == "--cells":
        sources = cells(int(arguments[1]))
        parse = parse_seconds("".join(sources))
        with tempfile.TemporaryDirectory() as folder, Client(Path(folder)) as client:
            uris = client.open_notebook(Path(folder, "book.ipynb"), sources)
            measure(client, uris[len(uris) // 10 * 5 + 3], 0, "", parse)
        return
    root = Path(arguments[0]).resolve()
    text = (root / arguments[1]).read_text(encoding="utf-8")
    statement, parse = first_statement(text, arguments[2]), parse_seconds(text)
    with Client(root) as client:
        uri = client.open(root / arguments[1], text)
        measure(client, uri, statement.lineno - 1, " " * statement.col_offset, parse)


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[2:] else sys.exit(__doc__)
