"""Where a project's text clears gradients, for the calls that the analysis cannot follow."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.project import reads
from torchwise.project.project import Project
from torchwise.rules import syntax

_MAY_CLEAR = r"zero_grad|clear_?grad|\._?grad(?:\.data|\[.*\])? ?[-*]?= |grad\w*(?:\.data)?\.\w+_\(|zero_\(.*grad"
_DEFINITION = re.compile(r"(?m)^([ \t]*)(?:async )?def (\w+).*\n(?:(?:\1[ \t)].*|[ \t]*(?:#.*)?\r?)(?:\n|\Z))*")
_TRAINS = re.compile(r"(?s)\.backward\(.*\.step\(")


def may_clear_unseen(it: Interpreter, step: Place) -> bool:
    """Whether a call near a step could reach code that clears. Another training loop only does if it is named."""
    loops = it.reads.ask(_clearing_loops)
    if loops is None or it.reads.ask(_clearing_loops_of, step.file.path) is None:
        return True
    function = syntax.function_around(step)
    if function is None:
        return it.reads.ask(reads.file_matches, step.file.path, _MAY_CLEAR)
    code = function.text.partition("\n")[2].replace(".train()", "")
    return bool(re.search(_MAY_CLEAR, code)) or any(re.search(rf"\b{name}\b", code) for name in loops)


def _clearing_loops(project: Project) -> frozenset[str] | None:
    found = [_clearing_loops_of(project, path) for path in project.index.files_matching(_MAY_CLEAR)]
    return None if None in found else frozenset().union(*filter(None, found))


def _clearing_loops_of(project: Project, path: Path) -> frozenset[str] | None:
    return _loops_in(project.index.text(path))


@lru_cache(maxsize=256)
def _loops_in(text: str) -> frozenset[str] | None:
    """The functions that clear, if each also runs backward and steps. `None` if one does not."""
    clearing = [found for found in _DEFINITION.finditer(text) if re.search(_MAY_CLEAR, found[0])]
    return frozenset(found[2] for found in clearing) if all(_TRAINS.search(found[0]) for found in clearing) else None
