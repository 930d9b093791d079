"""How the time and memory of `torchwise check` grow with ten times the lines, files or cells. POSIX only.

The programs are generated. What a check of an almost empty file takes is subtracted.
"""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from measuring import IMPORTS, cells, model, run

RUNS = 5


def script(numbers: Iterable[int]) -> str:
    return IMPORTS + "".join(map(model, numbers))


def notebook(count: int) -> str:
    found = [{"cell_type": "code", "outputs": [], "source": source} for source in cells(count)]
    return json.dumps({"cells": found, "nbformat": 4})


PROJECTS = {
    "2,000 to 20,000 lines": lambda times: {"models.py": script(range(222 * times))},
    "100 to 1,000 files": lambda times: {f"model{n}.py": script([n, n + 1]) for n in range(100 * times)},
    "200 to 2,000 cells": lambda times: {"book.ipynb": notebook(200 * times)},
}


def cost(files: dict[str, str]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        return run([sys.executable, "-m", "torchwise", "check", "--no-cache", "--jobs=1"], cwd=folder)[1:]


def typical(files: dict[str, str]) -> tuple[float, float]:
    """The run with the median time."""
    return sorted(cost(files) for _ in range(RUNS))[RUNS // 2]


def main() -> None:
    base = typical({"model.py": script([0])})
    print(f"almost empty: {base[0]:.2f} s of processor time, {base[1]:.0f} MB")
    for label, make in PROJECTS.items():
        small, large = typical(make(1)), typical(make(10))
        time, memory = (
            (after - zero) / (before - zero) for zero, before, after in zip(base, small, large, strict=True)
        )
        print(f"{label}: {small[0]:.1f} to {large[0]:.1f} s ({time:.1f}x)", end="; ")
        print(f"{small[1]:.0f} to {large[1]:.0f} MB ({memory:.1f}x)", flush=True)


if __name__ == "__main__":
    main()
