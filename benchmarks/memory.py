"""The language server's memory with 20 files open, and over 5,000 edits to one of them. Linux only.

Usage: python benchmarks/memory.py PROJECT FOLDER [EDITS]

The files are spread over those in FOLDER. Each edit renames a variable in a function added to the smallest.
"""

from __future__ import annotations

import sys
from pathlib import Path

from client import Client

FILES = 20


def main(root: Path, folder: str, edits: int) -> None:
    paths = sorted((root / folder).glob("[!_]*.py"))
    paths = paths[:: max(len(paths) // FILES, 1)][:FILES]
    texts = {path: path.read_text(encoding="utf-8") for path in paths}
    with Client(root) as client:
        for path, text in texts.items():
            client.hover(client.open(path, text), 0, 0)
        lines = sum(text.count("\n") for text in texts.values())
        print(f"{len(paths)} files of {lines:,} lines, with hover facts: {client.megabytes():.0f} MB", flush=True)
        path = min(paths, key=lambda path: len(texts[path]))
        uri, end = path.as_uri(), texts[path].count("\n")
        for number in range(1, edits + 1):
            text = f"def added(x):\n    name{number} = x.cuda()\n    return name{number} + torch.ones({number})\n"
            client.published(uri, client.replace(uri, end, end + 3, text))
            if number % 50 == 0:
                client.settled(uri)
            if number % max(edits // 5, 1) == 0:
                print(f"after {number:,} edits: {client.megabytes():.0f} MB", flush=True)
        print(f"peak: {client.megabytes('VmHWM'):.0f} MB")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 5000)
