"""Compiles the cells of the plan and runs them as `__main__`."""

from __future__ import annotations
import __future__

import ast
import builtins
import inspect
import os
import sys
import tokenize
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from .flagged import PASSED, mark_line
from .patches import Patches

_FUTURES = __future__.annotations.compiler_flag


class Program:
    def __init__(self, plan: dict[str, Any], line_passed: Callable[[], None]) -> None:
        """Raises SyntaxError before anything has run."""
        self._plan = plan
        self._line_passed = line_passed
        self._loop: Any = None
        self.has_passed = False
        self.line_has_code = False
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if plan["interactive"] else 0
        self.codes = [self._compile(step) for step in plan["steps"]]
        self._main = ModuleType("__main__")

    def _compile(self, step: dict[str, Any]) -> CodeType:
        file, start = step["file"], step["start"]
        with tokenize.open(file) as source:
            text = "\n" * (start - 1) + "".join(source.readlines()[start - 1 : step["end"]])
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise SyntaxError("source code cannot contain null bytes", (file, line, 1, ""))
        tree = ast.parse(text, file)
        flagged = self._plan["flagged"]
        if flagged and flagged["file"] == file and mark_line(tree, flagged["line"]):
            self.line_has_code = True
        code: CodeType = compile(tree, file, "exec", self._flags, dont_inherit=True)
        self._flags |= code.co_flags & _FUTURES
        return code

    def become_main(self) -> None:
        path = self._plan["program"]
        vars(self._main).update(__file__=path, __builtins__=builtins)
        sys.modules["__main__"] = self._main
        sys.argv[:] = [path, *self._plan["args"]]
        sys.path.insert(0, os.path.dirname(path))
        vars(builtins)[PASSED] = self._passed
        if self._plan["interactive"]:
            vars(builtins).setdefault("display", lambda *values, **_: print(*values, sep="\n"))

    def _passed(self, value: Any = None) -> Any:
        if not self.has_passed:
            self.has_passed = True
            self._line_passed()
        return value

    def run(self, code: CodeType) -> None:
        result = eval(code, vars(self._main))
        if code.co_flags & inspect.CO_COROUTINE:
            import asyncio

            self._loop = self._loop or asyncio.new_event_loop()
            self._loop.run_until_complete(result)


def import_unsaved(patches: Patches, files: dict[str, dict[str, Any]]) -> None:
    """Make imports read the editor's text of a module in place of the saved one."""
    stand_ins = {
        os.path.realpath(entry["path"]): file
        for file, entry in files.items()
        if entry["cell"] is None and entry["path"] != file
    }

    def get_code(real: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
        file = stand_ins.get(os.path.realpath(loader.path))
        return real(loader, name) if file is None else loader.source_to_code(loader.get_data(file), file)

    if stand_ins:
        patches.wrap(SourceFileLoader, "get_code", get_code)
