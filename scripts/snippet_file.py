"""Writes snippets/python.json, which VS Code loads, from the package's snippets."""

import json
from pathlib import Path

from torchwise.ide.snippets import snippets

FILE = Path(__file__).resolve().parents[1] / "snippets" / "python.json"


def render() -> str:
    entries = {
        snippet.title: {"prefix": snippet.prefix, "description": snippet.description, "body": snippet.body.split("\n")}
        for snippet in snippets()
    }
    return json.dumps(entries, indent=2) + "\n"


if __name__ == "__main__":
    FILE.write_text(render(), encoding="utf-8", newline="\n")
