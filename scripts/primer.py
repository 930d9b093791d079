"""Shows how the findings on real code differ between two commits of torchwise.

Usage: python scripts/primer.py OLD NEW FOLDER [--all] [--keep DIR]

FOLDER holds one checkout in each of its subfolders. OLD and NEW are git revisions; `.` is the working tree.
The exit status is 1 if the findings differ.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKING_TREE = "."
LOUD = ("error", "warning")


def git(*arguments: str) -> bytes:
    done = subprocess.run(["git", "-C", str(ROOT), *arguments], capture_output=True)
    if done.returncode:
        sys.exit(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def exported(revision: str, store: Path) -> Path:
    """A folder with that revision's `server/`."""
    if revision == WORKING_TREE:
        return ROOT
    commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    if not (store / commit).exists():
        zipfile.ZipFile(io.BytesIO(git("archive", "--format=zip", commit, "server"))).extractall(store / commit)
    return store / commit


def check(source: Path, checkout: Path) -> str:
    """The JSON that `check` prints. It runs outside the checkout, whose files must not shadow our imports."""
    command = [sys.executable, "-m", "torchwise", "check", str(checkout), "--no-cache", "--output-format", "json"]
    env = {**os.environ, "PYTHONPATH": str(source / "server")}  # or an older commit's workers run the installed copy
    done = subprocess.run(command, cwd=source / "server", env=env, capture_output=True, text=True)
    sys.stderr.write(done.stderr)
    if done.returncode not in (0, 1):
        sys.exit(f"check exited with {done.returncode} on {checkout}")
    found = json.loads(done.stdout)
    for item in found:
        item["path"] = os.path.relpath(source / "server" / item["path"], checkout.parent)
    return json.dumps(found)


def findings(source: Path, checkout: Path, every_severity: bool) -> set[str]:
    if source == ROOT:
        text = check(source, checkout)
    else:
        saved = source / f"{checkout.name}.json"
        if not saved.exists():
            saved.write_text(check(source, checkout), encoding="utf-8")
        text = saved.read_text(encoding="utf-8")
    return {_line(item) for item in json.loads(text) if every_severity or item["severity"] in LOUD}


def _line(item: dict[str, object]) -> str:
    cell = f"cell {item['cell']}:" if item["cell"] else ""
    return f"{item['path']}:{cell}{item['line']}:{item['column']} {item['severity']} {item['code']} {item['message']}"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--all", action="store_true", help="compare information and hints too")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep each commit's results here for later runs")
    args = parser.parse_args(argv)
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    removed = added = 0
    with tempfile.TemporaryDirectory() as scratch:
        store = (args.keep or Path(scratch)).resolve()
        sources = [exported(revision, store) for revision in (args.old, args.new)]
        for checkout in sorted(path.resolve() for path in args.folder.iterdir() if path.is_dir()):
            old, new = (findings(source, checkout, args.all) for source in sources)
            for line in sorted(old ^ new):
                print("-" if line in old else "+", line, flush=True)
            removed, added = removed + len(old - new), added + len(new - old)
    print(f"{removed} findings gone, {added} new")
    return int(bool(removed or added))


if __name__ == "__main__":
    sys.exit(main())
