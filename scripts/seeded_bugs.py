"""Undoes typical fixes in real code, one at a time, and counts how many of the results get a new error or warning.

Taking `device=` from a factory gives the code as it was before someone fixed it, so this measures recall on realistic
bugs without labels. Some of what is taken out was never needed, so no share can reach 100%. Files are not changed.
"""

from __future__ import annotations

import argparse
import ast
import random
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torchwise.ide.stack import call_deep
from torchwise.ide.workspace import Options, Workspace
from torchwise.project.discovery import absolute
from torchwise.project.index import is_test
from torchwise.source.document import Document

_FACTORY = r"torch\.(?:zeros|ones|full|empty|rand|randn|randint|arange|linspace|eye|from_numpy|(?:Float|Long)Tensor)\("
_DEVICE_CALL = r"\.(?:to\((?:device=)?[\w.]*device\)|cuda\(\))"

Undo = Callable[[str], "str | None"]


def _replacing(pattern: str, replacement: str) -> Undo:
    return lambda text: found.expand(replacement) if (found := re.fullmatch(pattern, text, re.DOTALL)) else None


UNDOS: dict[str, Undo] = {
    "device keyword": _replacing(rf"({_FACTORY}.*), device=[\w.]+((?:, \w+=[\w.]+)*\))", r"\1\2"),
    "move of a new tensor": _replacing(rf"({_FACTORY}.*){_DEVICE_CALL}", r"\1"),
    "move of a variable": _replacing(rf"(\w+) = \1{_DEVICE_CALL}", "pass"),
    "buffer": _replacing(r"self\.register_buffer\('(\w+)', (.*?)(?:, persistent=\w+)?\)", r"self.\1 = \2"),
    "cpu before numpy": _replacing(r"(.*)\.cpu\(\)((?:\.detach\(\)|\.data)?\.numpy\(\))", r"\1\2"),
    "detach before numpy": _replacing(r"(.*)\.detach\(\)((?:\.cpu\(\))?\.numpy\(\))", r"\1\2"),
    "item in a sum": _replacing(r"([\w.]+ \+= \w*loss\w*)\.item\(\)(.*)", r"\1\2"),
    "contiguous before view": _replacing(r"(.*)\.contiguous\(\)(\.view\([^()]*(?:\([^()]*\)[^()]*)*\))", r"\1\2"),
    "clone": _replacing(r"(\w+ = [\w.]+)\.clone\(\)", r"\1"),
    "module list": _replacing(r"(self\.\w+ = )(?:torch\.)?nn\.ModuleList(\(.*\))", r"\1list\2"),
    "mode of dropout": _replacing(r"(F\.dropout\(.*), training=self\.training\)", r"\1)"),
    "eval": _replacing(r"[\w.]+\.eval\(\)", "pass"),
    "zero_grad": _replacing(r"[\w.]+\.zero_grad\(\)", "pass"),
}
"""Each takes a call or a simple statement as `ast.unparse` writes it, and gives it without the fix."""
_STATEMENTS = {"move of a variable", "buffer", "item in a sum", "clone", "module list", "eval", "zero_grad"}


@dataclass(frozen=True)
class Seed:
    kind: str
    document: Document
    node: ast.stmt | ast.Call
    replacement: str

    def planted(self) -> Document:
        document, node = self.document, self.node
        ends = ((node.lineno, node.col_offset), (node.end_lineno or 1, node.end_col_offset or 0))
        start, end = (document.offset(line, document.column(line, column)) for line, column in ends)
        return Document(document.path, document.text[:start] + self.replacement + document.text[end:])


def seeds(folder: Path) -> Iterator[Seed]:
    for path in sorted(folder.rglob("*.py")):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(text := path.read_text(encoding="utf-8"))
        except (OSError, SyntaxError, ValueError):
            continue
        if "torch" in text and not is_test(path, folder):
            yield from _seeds_in(Document(path, text), tree)


def _seeds_in(document: Document, tree: ast.Module) -> Iterator[Seed]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call | ast.Expr | ast.Assign | ast.AugAssign) and _may_hold_fix(document, node):
            text = ast.unparse(node)
            for kind, undo in UNDOS.items():
                replacement = undo(text) if isinstance(node, ast.Call) != (kind in _STATEMENTS) else None
                if replacement is not None and _parses(replacement):
                    yield Seed(kind, document, node, replacement)


def _may_hold_fix(document: Document, node: ast.stmt | ast.expr) -> bool:
    text = "".join(document.lines[node.lineno - 1 : node.end_lineno])
    return re.search(r"device|cuda|buffer|numpy|item|contiguous|clone|ModuleList|dropout|eval|zero_g", text) is not None


def _parses(text: str) -> bool:
    """A pattern may match across the brackets of a nested call."""
    try:
        return bool(ast.parse(text))
    except SyntaxError:
        return False


def is_caught(workspace: Workspace, seed: Seed) -> bool:
    def loud() -> Counter[str]:
        findings = workspace.check(seed.document.path).findings
        return Counter(finding.code for finding in findings if finding.severity.is_loud and finding.code[2] != "0")

    before = loud()
    workspace.open(seed.planted())
    try:
        return bool(loud() - before)
    finally:
        workspace.close(seed.document.path)


def measure(folder: Path, each: int, kinds: list[str]) -> list[tuple[Seed, bool]]:
    """The choice of seeds depends on the folder's files alone, so two commits get the same ones."""
    found, chosen = list(seeds(folder)), []
    for kind in kinds:
        alike = [seed for seed in found if seed.kind == kind]
        chosen += random.Random(kind).sample(alike, min(each, len(alike)))
    workspace = Workspace(Options(folders=(folder,)))
    return [(seed, is_caught(workspace, seed)) for seed in chosen]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=absolute, metavar="FOLDER", help="each is one project")
    parser.add_argument("--each", type=int, default=3, metavar="N", help="seeds of a kind in a project (default: 3)")
    parser.add_argument("--kind", action="append", choices=UNDOS, help="only this kind; may be repeated")
    args, tried, caught = parser.parse_args(argv), Counter[str](), Counter[str]()
    for folder in args.folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
        for seed, is_found in call_deep(partial(measure, folder, args.each, args.kind or list(UNDOS))):
            tried[seed.kind] += 1
            caught[seed.kind] += is_found
            print("caught" if is_found else "missed", f"{seed.document.path}:{seed.node.lineno}", seed.kind, flush=True)
    for kind in filter(tried.get, UNDOS):
        print(f"{kind}: {caught[kind]} of {tried[kind]}")
    print(f"all: {caught.total()} of {tried.total()}")


if __name__ == "__main__":
    main()
