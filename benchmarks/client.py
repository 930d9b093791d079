"""A bare client of the language server, which adds next to nothing to the times that it takes."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

SERVER = (sys.executable, "-m", "torchwise", "server")


def lines(first: int, stop: int) -> dict[str, Any]:
    return {"start": {"line": first, "character": 0}, "end": {"line": stop, "character": 0}}


class Client:
    def __init__(self, root: Path, command: Sequence[str] = SERVER, env: dict[str, str] | None = None) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        self._number, self._notebook = 1, ""
        self.request("initialize", capabilities={}, processId=None, rootUri=root.as_uri())
        self.send("initialized")

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def send(self, method: str, identity: int | None = None, **params: object) -> None:
        message = {"jsonrpc": "2.0", "method": method, "params": params, **({"id": identity} if identity else {})}
        body = json.dumps(message).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def wait(self, is_wanted: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        while True:
            headers = {}
            while line := self.process.stdout.readline().strip():
                headers.update([line.lower().split(b": ")])
            if not headers:
                raise SystemExit("the server has gone")
            if is_wanted(message := json.loads(self.process.stdout.read(int(headers[b"content-length"])))):
                return message

    def request(self, method: str, **params: object) -> Any:
        self._number += 1
        self.send(method, self._number, **params)
        return self.wait(lambda message: message.get("id") == self._number and "method" not in message)["result"]

    def open(self, path: Path, text: str) -> str:
        self.send("textDocument/didOpen", textDocument=_item(path.as_uri(), text))
        return path.as_uri()

    def open_notebook(self, path: Path, sources: Sequence[str]) -> list[str]:
        self._notebook = path.as_uri()
        uris = [f"vscode-notebook-cell:{path}#{index}" for index in range(len(sources))]
        cells = [{"kind": 2, "document": uri} for uri in uris]
        notebook = {"uri": self._notebook, "notebookType": "jupyter-notebook", "version": 1, "cells": cells}
        self.send("notebookDocument/didOpen", notebookDocument=notebook, cellTextDocuments=[*map(_item, uris, sources)])
        return uris

    def replace(self, uri: str, first: int, stop: int, text: str) -> int:
        """Replace whole lines, counted from 0. Returns the new version."""
        self._number += 1
        document, changes = {"uri": uri, "version": self._number}, [{"range": lines(first, stop), "text": text}]
        if uri.startswith("file:"):
            self.send("textDocument/didChange", textDocument=document, contentChanges=changes)
        else:
            change = {"cells": {"textContent": [{"document": document, "changes": changes}]}}
            self.send("notebookDocument/didChange", notebookDocument={**document, "uri": self._notebook}, change=change)
        return self._number

    def published(self, uri: str, version: int = 1, line: int | None = None) -> None:
        """Wait for the diagnostics of a version, and with `line` for a squiggle there."""

        def is_wanted(message: dict[str, Any]) -> bool:
            params = message.get("params") or {}
            if (params.get("uri"), params.get("version")) != (uri, version):
                return False
            return line is None or any(found["range"]["start"]["line"] == line for found in params["diagnostics"])

        self.wait(is_wanted)

    def actions(self, uri: str, line: int, only: str = "quickfix", *, automatic: bool = False) -> Any:
        context = {"diagnostics": [], **({"triggerKind": 2} if automatic else {"only": [only]})}
        return self.request(
            "textDocument/codeAction", textDocument={"uri": uri}, range=lines(line, line), context=context
        )

    def settled(self, uri: str) -> None:
        """Fix-all waits for the whole analysis. It then does nothing, for a script's notebook or for a first cell."""
        if uri.startswith("file:"):
            self.actions(uri, 0, "notebook.source.fixAll")
        else:
            self.actions(f"{uri.rpartition('#')[0]}#0", 0, "source.fixAll")

    def hover(self, uri: str, line: int, column: int) -> Any:
        return self.request(
            "textDocument/hover", textDocument={"uri": uri}, position={"line": line, "character": column}
        )

    def megabytes(self, field: str = "VmRSS") -> float:
        """Linux only."""
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def _item(uri: str, text: str) -> dict[str, Any]:
    return {"uri": uri, "languageId": "python", "version": 1, "text": text}
