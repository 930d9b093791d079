"""What the benchmarks share: the yardstick, statistics, and generated programs."""

from __future__ import annotations

import ast
import gc
import os
import statistics
import subprocess
import time
import warnings
from collections.abc import Sequence

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.


def parse_seconds(*texts: str, rounds: int = 7) -> float:
    """The yardstick: the best time for `ast.parse` of the texts, with no garbage collection to flatter us."""
    times = []
    gc.disable()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(rounds):
            started = time.perf_counter()
            for text in texts:
                try:
                    ast.parse(text)
                except SyntaxError:
                    continue
            times.append(time.perf_counter() - started)
    gc.enable()
    return min(times)


def show(label: str, times: Sequence[float], parse: float) -> None:
    median, p95 = statistics.median(times), sorted(times)[round(0.95 * (len(times) - 1))]
    print(f"{label}: median {median * 1e3:.0f} ms ({median / parse:.1f}x), p95 {p95 * 1e3:.0f} ms ({p95 / parse:.1f}x)")


def run(command: Sequence[object], **options: object) -> tuple[float, float, float]:
    """Wall seconds, processor seconds with its children's, and the peak megabytes of its largest process."""
    started = time.perf_counter()
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        raise SystemExit(f"{command[0]} exited with status {process.returncode}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def model(number: int) -> str:
    return f"""
class Block{number}(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.inner, self.outer = nn.Linear(width, {number + 8}), nn.Linear({number + 8}, width)

    def forward(self, x):
        hidden = torch.relu(self.inner(x))
        return x + self.outer(hidden)
"""


IMPORTS = "import torch\nfrom torch import nn\n"


def cells(count: int) -> list[str]:
    """A notebook in which every five cells define, build, feed, train and evaluate a model."""
    found = [IMPORTS + "device = 'cuda' if torch.cuda.is_available() else 'cpu'\n"]
    for n in range(count // 5 + 1):
        found += [
            model(n),
            f"net{n} = Block{n}().to(device)\noptimizer = torch.optim.SGD(net{n}.parameters(), lr=0.1)\n",
            "x = torch.randn(32, 16, device=device)\ny = torch.randn(32, 16, device=device)\n",
            f"for epoch in range(100):\n    optimizer.zero_grad()\n    loss = nn.functional.mse_loss(net{n}(x), y)\n"
            "    loss.backward()\n    optimizer.step()\n",
            f"with torch.no_grad():\n    print(net{n}(x).mean().item())\n",
        ]
    return found[:count]
