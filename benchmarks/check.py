"""Times `torchwise check` on a copy of a repository: cold, unchanged, and after one file changed. POSIX only.

Usage: python benchmarks/check.py REPOSITORY [FILE...]

Each FILE is changed in turn. By default they are five, spread over the repository.
TorchFix, torch-preflight and pyrefly run too if they are on PATH.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import parse_seconds, run

from torchwise.project.discovery import source_files
from torchwise.source.reading import read_document

CHECK = [sys.executable, "-m", "torchwise", "check"]
PEERS = [["torchfix", "."], ["torch-preflight", "check", "."], ["pyrefly", "check", "."]]


def main(repository: Path, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(shutil.copytree(repository, Path(folder, "copy"), True, shutil.ignore_patterns(".git")))
        (root / ".git").mkdir()
        env = {**os.environ, "TORCHWISE_CACHE_DIR": str(Path(folder, "cache"))}
        paths = list(source_files(root))
        texts = [read_document(path).text for path in paths]
        parse = parse_seconds(*texts, rounds=3)
        print(f"{len(paths)} files, {sum(text.count(chr(10)) for text in texts):,} lines; parse {parse:.2f} s")

        def timed(label: str, command: list[str], cold: float = 0) -> float:
            wall, processor, megabytes = run(command, cwd=root, env=env)
            ratio = f"{wall / cold:.0%} of cold" if cold else f"{wall / parse:.0f}x"
            print(f"{label}: {wall:.2f} s ({ratio}); processor {processor:.1f} s; {megabytes:.0f} MB", flush=True)
            return wall

        cold = timed("check --no-cache", [*CHECK, "--no-cache"])
        timed("filling the cache", CHECK, cold)
        timed("nothing changed", CHECK, cold)
        scripts = [path for path in paths if path.suffix == ".py"]
        for path in [root / name for name in names] or [scripts[len(scripts) * n // 10] for n in (1, 3, 5, 7, 9)]:
            path.write_bytes(path.read_bytes() + b"\nedited = True\n")
            timed(f"{path.relative_to(root)} changed", CHECK, cold)
        for command in PEERS:
            if shutil.which(command[0]):
                timed(command[0], command)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] and Path(sys.argv[1]).exists() else sys.exit(__doc__)
