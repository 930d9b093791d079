"""Runs generated tensor programs on real torch, and holds our findings, facts and fixes against what happens."""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.programs import distinct_programs
from support.verdicts import KINDS, Verdict, judge, minimised


def judge_one(statements: list[str]) -> tuple[list[str], Verdict]:
    return statements, judge(statements)


def judged(count: int, seed: int) -> Iterator[tuple[list[str], Verdict]]:
    """A second process judges the programs while this one generates more. A fork can hang in torch's threads."""
    programs = distinct_programs(count, seed)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pending = [pool.submit(judge_one, statements) for statements in programs]
        yield from (future.result() for future in pending)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=10_000, help="how many different programs to run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", type=int, default=3, help="how many programs to print for each sort of problem")
    parser.add_argument("--misses", action="store_true", help="list the commonest failures that were not predicted")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    problems: Counter[str] = Counter()
    misses: Counter[str] = Counter()
    for statements, verdict in judged(options.programs, options.seed):
        counts += verdict.counts
        if verdict.missed:
            misses[re.sub(r"\[.*?\]|-?\b\d+", "#", verdict.missed.splitlines()[0])[:130]] += 1
        for problem in verdict.problems[:1]:
            sort = " ".join(problem.split()[:3]) if "TW" in problem else problem.partition(":")[0]
            problems[sort] += 1
            if problems[sort] <= options.show:
                shortest = minimised(statements, problem)
                print(f"## {judge(shortest).problems[0]}", *shortest, sep="\n", flush=True)
    for message, count in misses.most_common(40 if options.misses else 0):
        print(f"{count:5} {message}")
    print_summary(counts)
    print(f"Programs with a problem: {problems.total()}", *(f"{sort} {n}" for sort, n in problems.items()), sep="\n  ")
    # A second mistake can raise the very message that a fix cured, so those programs are shown for a person to read.
    return 1 if problems.keys() - {"not cured"} else 0


def print_summary(counts: Counter[str]) -> None:
    failures = counts["failures"]
    print(f"{counts['programs']} programs, of which {failures} fail on torch")
    print(f"Predicted by an error: {counts['predicted']} ({counts['predicted'] / max(failures, 1):.1%})")
    print(f"Only by a warning: {counts['warned']}; by an error about another mistake in that line: {counts['masked']}")
    for kind in (*KINDS, "other"):
        print(f"  {kind:12} {counts[f'predicted {kind}']:5} of {counts[f'failures {kind}']}")
    print(f"With a fix: {counts['fixable']}, of which {counts['fixed']} then run")
    print(f"Facts left uncompared, as a rank was assumed: {counts['assumed rank']} programs")
    facts = ("shape", "dtype", "strides", "requires_grad")
    print(f"Known, of {counts['tensors']} tensors and {counts['arrays']} arrays:", end=" ")
    print(", ".join(f"{fact} {counts[fact]}" for fact in facts))


if __name__ == "__main__":
    sys.exit(main())
