"""Where a project's text clears gradients, for the calls that the analysis cannot follow."""

from __future__ import annotations

import re
from pathlib import Path

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.project import reads
from torchwise.project.bindings import walk
from torchwise.project.module import FunctionNode
from torchwise.project.project import Project
from torchwise.rules import syntax

_MAY_CLEAR = r"zero_grad|clear_?grad|\._?grad(?:\.data|\[.*\])? ?[-*]?= |grad\w*(?:\.data)?\.\w+_\(|zero_\(.*grad"


def may_clear_unseen(it: Interpreter, step: Place) -> bool:
    """Whether a call near a step could reach code that clears. Another training loop only does if it is named."""
    function, ask, path = syntax.function_around(step), it.reads.ask, step.file.path
    code = function.text.partition("\n")[2].replace(".train()", "") if function else ""
    clears_here = re.search(_MAY_CLEAR, code) if function else ask(reads.file_matches, path, _MAY_CLEAR)
    if clears_here or ask(_clearing_loops_of, path) is None or (loops := ask(_clearing_loops)) is None:
        return True
    if function is None:
        return any(ask(reads.file_matches, path, rf"\b{name}\b(?<!\.train)") for name in sorted(loops))
    return any(re.search(rf"\b{name}\b", code) for name in loops)


def _clearing_loops(project: Project) -> frozenset[str] | None:
    found = frozenset[str]()
    for path in project.index.files_matching(_MAY_CLEAR):
        if (loops := _clearing_loops_of(project, path)) is None:
            return None
        found |= loops
    return found


def _clearing_loops_of(project: Project, path: Path) -> frozenset[str] | None:
    """The functions of a file that clear, if each also runs backward and steps. `None` if one does not."""
    file = project.readable_module(path)
    if file is None:
        return None
    texts = ((node.name, Place(file, node).text) for node in walk(file.tree) if isinstance(node, FunctionNode))
    clearing = [(name, text) for name, text in texts if re.search(_MAY_CLEAR, text)]
    is_whole = all(".backward(" in text and ".step(" in text for _, text in clearing)
    return frozenset(name for name, _ in clearing) if is_whole else None
