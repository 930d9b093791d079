"""Times recording facts, and answering hovers and inlay hints from them.

Usage: python benchmarks/hover.py PROJECT FILE
"""

from __future__ import annotations

import gc
import re
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torchwise.ide.analysis import Analyzer
from torchwise.ide.hints import hints
from torchwise.ide.hover import hover
from torchwise.ide.stack import call_deep
from torchwise.project.project import Project

ROUNDS = 5


def milliseconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return (time.process_time() - started) * 1000


def kilobytes_kept(project: Project, path: Path, facts: bool) -> float:
    tracemalloc.start()
    analyzer = Analyzer(project)
    analyzer.analyze(path, facts=facts)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return kept / 1024


def main(root: Path, path: Path) -> None:
    project = Project(root)
    analysis = Analyzer(project).analyze(path, facts=True)
    plain, recorded = (
        min(milliseconds(partial(Analyzer(project).analyze, path, facts=facts)) for _ in range(ROUNDS))
        for facts in (False, True)
    )
    lines = analysis.document.lines
    words = [(number, word.start()) for number, line in enumerate(lines, 1) for word in re.finditer(r"\w+", line)]
    answered = sum(hover(analysis, *word) is not None for word in words)
    times = sorted(milliseconds(partial(hover, analysis, *word)) for word in words)
    extra = kilobytes_kept(project, path, True) - kilobytes_kept(project, path, False)
    print(f"{len(lines)} lines; CPU time in ms: all entry points {plain:.0f}, with facts {recorded:.0f}")
    print(f"hover: median {statistics.median(times):.2f}, 99th percentile {times[len(times) * 99 // 100]:.2f}")
    print(f"{answered} of {len(words)} words have one; the facts keep {extra:.0f} kB")
    print(f"{len(hints(analysis))} inlay hints: {milliseconds(partial(hints, analysis)):.1f}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    call_deep(lambda: main(folder, folder / sys.argv[2]))
