"""Shows how much the engine knows over a tree, and which calls lose the most.

Usage: python scripts/analysis_stats.py FOLDER... [--top N]

An operation is one place in the source where a tensor op ran. It has a known device, shape or grad state if, in some
run, all of its tensor operands had one. A call loses facts if it was given a tensor or a module and gave Unknown.
"""

from __future__ import annotations

import argparse
import ast
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from torchwise.engine import entries
from torchwise.engine.events import Called
from torchwise.engine.functions import Function, Partial
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Unknown, Value, leaves
from torchwise.ide.analysis import RECURSION_LIMIT
from torchwise.ide.stack import call_deep
from torchwise.library import catalogue, process
from torchwise.library.events import Applied
from torchwise.library.nn.members import is_module
from torchwise.library.tensor import Tensor
from torchwise.project.discovery import absolute, source_files
from torchwise.project.module import ModuleFile
from torchwise.project.project import Project
from torchwise.project.reads import Reads
from torchwise.project.settings import Settings

FACTS: dict[str, Callable[[Tensor], bool]] = {
    "device": lambda tensor: tensor.facts.device.kind != "unknown",
    "shape": lambda tensor: tensor.shape.rank is not None,
    "grad state": lambda tensor: tensor.grad.requires is not None,
}


class Statistics:
    def __init__(self) -> None:
        self.operations: dict[ast.AST, set[str]] = defaultdict(set)
        self.losses: dict[ast.AST, str] = {}
        self.entry_points = self.exhausted = 0

    def add(self, root: Path) -> None:
        project = Project(root)
        for path in source_files(root, lambda folder: Settings(), lambda folder: None):
            if file := project.readable_module(path):
                for entry in entries.entry_points(file):
                    self._run(project, file, entry)

    def _run(self, project: Project, file: ModuleFile, entry: entries.Entry) -> None:
        it = Interpreter(catalogue.load(), Reads(project, {}), file, None)
        it.listener = self._hear
        process.start(it, entry.function is None)
        if entry.function is None:
            entries.run_script(it)
        elif entry.cls is None:
            entries.run_function(it, entry.function)
        elif (instance := entries.construct(it, entry.cls)) and entry.function.name != "__init__":
            entries.run_method(it, instance, entry.function)
        self.entry_points += 1
        self.exhausted += it.is_exhausted

    def _hear(self, it: Interpreter, event: object) -> None:
        if isinstance(event, Applied) and event.op.operands:
            tensors = [operand.tensor for operand in event.op.operands]
            self.operations[event.op.at.node].update(name for name, has in FACTS.items() if all(map(has, tensors)))
        elif isinstance(event, Called) and type(event.result) is Unknown and not event.call.at.is_discarded:
            given = [*event.call.values(), getattr(event.callee, "receiver", None) or Unknown()]
            if any(isinstance(leaf, Tensor) or is_module(leaf) for value in given for leaf in leaves(value)):
                self.losses[event.call.at.node] = _name(event.callee, event.call.at.node)

    def lines(self, top: int) -> Iterable[str]:
        total = len(self.operations)
        yield f"{self.entry_points} entry points, of which {self.exhausted} used up their budget"
        yield f"{total} tensor operations"
        for name in FACTS:
            known = sum(name in facts for facts in self.operations.values())
            yield f"  known {name}: {known / max(total, 1):.1%}"
        yield f"{len(self.losses)} calls lose facts"
        for name, count in Counter(self.losses.values()).most_common(top):
            yield f"{count:6}  {name}"


def _name(callee: Value, node: ast.AST) -> str:
    if callee.api:
        return callee.api
    called = getattr(node, "func", node)
    word = f".{called.attr}" if isinstance(called, ast.Attribute) else getattr(called, "id", "(an expression)")
    return f"{word} ({'the project defines it' if isinstance(callee, Function | Partial) else 'not resolved'})"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=absolute, metavar="FOLDER", help="each is one project")
    parser.add_argument("--top", type=int, default=25, metavar="N", help="how many calls to list (default: 25)")
    args, statistics = parser.parse_args(argv), Statistics()
    sys.setrecursionlimit(RECURSION_LIMIT)
    for folder in args.folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
        call_deep(lambda folder=folder: statistics.add(folder))
    print("\n".join(statistics.lines(args.top)))


if __name__ == "__main__":
    main()
