"""Parses again only the top-level statements that an edit changed or moved.

The old tree is never modified, as another thread may be reading it. Moving nodes in Python would also cost more
than parsing them.
"""

from __future__ import annotations

import ast
from bisect import bisect_left
from typing import NamedTuple

from torchwise.source.document import Document
from torchwise.source.nesting import has_deep_statements
from torchwise.source.statements import parse_lines


class Valid(NamedTuple):
    """A version of a script that parsed as it stood."""

    document: Document
    tree: ast.Module


def reparse(old: Valid, document: Document) -> ast.Module | None:
    """The tree that a whole parse would give. None if the changed statements do not parse on their own."""
    before, lines, body = old.document.lines, document.lines, old.tree.body
    ends = [statement.end_lineno or statement.lineno for statement in body]

    def starts_afresh(index: int) -> bool:
        """Whether the statement at `index` shares no logical line with the one before."""
        is_continued = before[ends[index - 1] - 1].rstrip("\r\n").endswith("\\")
        return not is_continued and body[index].lineno > ends[index - 1]

    same = count_same(before, lines)
    # Indented lines after a statement join it, so the last one above the change is parsed too.
    first = bisect_left(ends, same + 1)
    if first and (first == len(body) or body[first].lineno > same):
        first -= 1
    while first and not starts_afresh(first):
        first -= 1
    stop = len(body)
    if len(lines) == len(before):
        last_changed = len(lines) - count_same(before[::-1], lines[::-1])
        stop = min(max(bisect_left(ends, last_changed), first) + 1, stop)
        while stop < len(body) and not starts_afresh(stop):
            stop += 1
    section = range(ends[first - 1] + 1 if first else 1, (ends[stop - 1] if stop < len(body) else len(lines)) + 1)
    try:
        changed = parse_lines(document, section)
    except SyntaxError:
        return None
    if has_deep_statements(changed, document):
        return None
    return ast.Module([*body[:first], *changed.body, *body[stop:]], [])


def count_same(old: list[str], new: list[str]) -> int:
    """How many lines both start with."""
    return next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
