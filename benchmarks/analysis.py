"""Times a cold analysis of a file, and the analysis after an edit in each of its functions.

Usage: python benchmarks/analysis.py PROJECT FILE
"""

from __future__ import annotations

import ast
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torchwise.ide.analysis import Analyzer
from torchwise.ide.stack import call_deep
from torchwise.library import catalogue
from torchwise.project.project import Project
from torchwise.source.document import Document

EDITS = 20


def milliseconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return (time.process_time() - started) * 1000


def main(root: Path, path: Path) -> None:
    catalogue.load()
    analyzer = Analyzer(Project(root))
    document = analyzer.project.document(path)
    parse = min(milliseconds(lambda: ast.parse(document.text)) for _ in range(5))
    cold = milliseconds(lambda: analyzer.analyze(path))
    functions = [node for node in ast.walk(ast.parse(document.text)) if isinstance(node, ast.FunctionDef)]
    lines, times = list(document.lines), []
    for function in functions[:: max(1, len(functions) // EDITS)]:
        line = function.end_lineno or function.lineno
        lines[line - 1] = lines[line - 1].rstrip() + "  # edited\n"
        analyzer.project.open(Document(path, "".join(lines)))
        times.append(milliseconds(partial(analyzer.analyze, path, focus=line)))
    print(f"{len(lines)} lines; CPU time in ms: parse {parse:.0f}, cold {cold:.0f}")
    print(f"after an edit: median {statistics.median(times):.0f}, worst {max(times):.0f} ({len(times)} edits)")


if __name__ == "__main__":
    project = Path(sys.argv[1]).resolve()
    call_deep(lambda: main(project, project / sys.argv[2]))
