"""Applies every fix to copies of real projects, and checks that none does damage.

Usage: python scripts/check_fixes.py FOLDER...

After `--fix --unsafe-fixes`, every file must parse as before, a second run must change nothing, and no rule may have
more findings in a file than it had. The exit status is 1 if one of these fails.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

SUFFIXES = (".py", ".ipynb")


def check(folder: Path, *options: str) -> Counter[tuple[str, str]]:
    """How many findings each rule has in each file. A syntax error is one of them."""
    command = [sys.executable, "-m", "torchwise", "check", str(folder), "--output-format", "json", *options]
    done = subprocess.run(command, cwd=folder.parent, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"check exited with {done.returncode} on {folder.name}: {done.stderr}")
    return Counter((item["path"], item["code"]) for item in json.loads(done.stdout))


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.suffix in SUFFIXES and path.is_file()}


def damage(copy: Path) -> list[str]:
    original, before = contents(copy), check(copy)
    after = check(copy, "--fix", "--unsafe-fixes")
    fixed = contents(copy)
    check(copy, "--fix", "--unsafe-fixes")
    changed = sum(fixed[path] != original[path] for path in original)
    print(f"{copy.name}: {changed} files changed; {before.total()} findings before, {after.total()} after", flush=True)
    problems = [f"{path}: a fix brought {code}" for path, code in after - before]
    return problems + [
        f"{path}: a second run changed it" for path, data in contents(copy).items() if data != fixed[path]
    ]


def main(folders: list[str]) -> int:
    if not folders or not all(Path(folder).is_dir() for folder in folders):
        sys.exit(__doc__)
    failed = False
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(folder).resolve()
            copy = shutil.copytree(source, Path(scratch, source.name), ignore=shutil.ignore_patterns(".git"))
            for problem in damage(copy):
                print(f"  {problem}", flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
