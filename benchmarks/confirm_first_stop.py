"""Time from starting `torchwise dap` to the stop on a mismatch, against the time of `import torch` alone."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.dap_client import Client

ROUNDS = 7
PROGRAM = "# %%\nimport torch\nmodel = torch.nn.Linear(4, 2).cuda()\n# %%\nmodel(torch.ones(3, 4))\n"


def import_torch() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], check=True)
    return time.perf_counter() - start


def first_stop(program: Path) -> float:
    start = time.perf_counter()
    with Client() as client:
        client.launch(program, line=5)
        client.event("stopped")
        return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "main.py"
        program.write_text(PROGRAM)
        rounds = [(import_torch(), first_stop(program)) for _ in range(ROUNDS)]
    importing, stopping = map(statistics.median, zip(*rounds, strict=True))
    print(f"import torch {importing:.2f} s; first stop {stopping:.2f} s; {stopping - importing:+.2f} s (goal: +1.5 s)")


if __name__ == "__main__":
    main()
