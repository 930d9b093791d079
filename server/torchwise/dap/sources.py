"""Swaps the editor's paths and cell URIs for the files that code was compiled under, and back."""

from __future__ import annotations

import os
from typing import Any

from torchwise.dap.plan import Plan


def _key(path: str) -> str:
    return os.path.normcase(os.path.abspath(path))


class Sources:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._shown: dict[str, dict[str, str]] = {}
        self._files: dict[str, str] = {}
        for file, meant in plan.files.items():
            name = os.path.basename(meant["path"])
            if meant["cell"] is None:
                shown = {"path": meant["path"], "name": name}
            else:
                shown = {"path": meant["uri"] or file, "name": f"{name}, cell {meant['cell']}"}
            self._shown[_key(file)] = shown
            self._files[_key(shown["path"])] = file

    def to_engine(self, value: Any) -> Any:
        return self._rewrite(value, lambda path: {"path": self._files.get(_key(path), path)})

    def to_client(self, value: Any) -> Any:
        return self._rewrite(value, lambda path: self._shown.get(_key(path), {}))

    def text_to_client(self, value: Any) -> Any:
        """Also swaps the paths inside strings, as in an exception's stack trace."""
        if isinstance(value, dict):
            return {key: self.text_to_client(item) for key, item in value.items()}
        return self._plan.with_users_paths(value) if isinstance(value, str) else value

    def _rewrite(self, value: Any, swap: Any) -> Any:
        if isinstance(value, list):
            return [self._rewrite(item, swap) for item in value]
        if not isinstance(value, dict):
            return value
        source = value.get("source")
        if isinstance(source, dict) and isinstance(source.get("path"), str):
            value = {**value, "source": {**source, **swap(source["path"])}}
        return {key: self._rewrite(item, swap) for key, item in value.items()}

    def why_never_hit(self, file: str, line: int) -> str | None:
        """For a breakpoint in a cell that this run leaves out."""
        for step in self._plan.left_out:
            if _key(step.file) == _key(file) and step.holds(line):
                return f"Cell {step.number} is not part of this run."
        return None
