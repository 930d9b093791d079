import ast
import random
from pathlib import Path

import pytest

from torchwise.source import reparsing
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.parsing import parse

TEXT = '''\
"""A docstring
over lines."""
import torch

a = 1; b = (2,
    3); c = 4
d = 5; \\
e = 6

@(
    decorator
)
def f(x):
    # a comment
    return x

if a:
    pass
elif b:
    g = 'é'

try: h = 1
finally: i = 2
class C:
    def m(self): return 1
(j
)
k = [
    1,
]
'''
LINES = [
    "",
    "x = 1",
    "    y = 2",
    "else:",
    "else: pass",
    "@d",
    '"""',
    "z = (",
    ")",
    "w = 1 \\",
    "\\",
    "# c",
    "%time 1",
    ";",
]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reparsing, "_LINES_AT_ONCE", 2)


def document(lines):
    return Document(Path("main.py"), "".join(lines))


def shape(parsed):
    return ast.dump(parsed.tree, include_attributes=True), parsed.problems


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_any_one_line_edit_parses_as_it_would_afresh(ending):
    lines = document(TEXT.replace("\n", ending)).lines
    earlier = parse(document(lines))
    before = shape(earlier)
    assert not earlier.problems
    for index in range(len(lines) + 1):
        for new in ["", *(line + ending for line in LINES)]:
            for kept in (index, index + 1):
                edited = document([*lines[:index], new, *lines[kept:]])
                assert shape(parse(edited, earlier)) == shape(parse(edited)), edited.text
    assert shape(earlier) == before


@pytest.mark.parametrize("seed", range(5))
def test_chains_of_edits_parse_as_they_would_afresh(seed):
    chance, pool, parsed = random.Random(seed), [*TEXT.splitlines(), *LINES], None
    for step in range(200):
        if step % 4 == 0:
            lines = TEXT.splitlines(True)[: chance.choice([0, 3, 99, 99])]
        for _ in range(chance.randint(1, 2)):
            at = chance.randint(0, len(lines))
            lines[at : at + chance.randint(0, 2)] = [chance.choice(pool) + "\n" for _ in range(chance.randint(0, 2))]
        parsed = parse(document(lines), parsed)
        assert shape(parsed) == shape(parse(document(lines))), "".join(lines)


def test_only_the_edited_statement_is_new_even_after_a_syntax_error():
    first = parse(document(TEXT))
    broken = parse(document(TEXT.replace("return x", "return x +")), first)
    mended = parse(document(TEXT.replace("return x", "return x + 1")), broken)
    assert [node.name for node in mended.tree.body if node not in first.tree.body] == ["f"]


def test_a_statement_that_becomes_too_deep_is_still_cut():
    edited = document(TEXT.replace("return x", "return x" + " + 1" * 600))
    assert [problem.is_limit for problem in parse(edited, parse(document(TEXT))).problems] == [True]


def test_a_notebook_parses_only_the_cells_that_changed_or_moved():
    def notebook(*sources):
        return NotebookDocument.join(Path("book.ipynb"), enumerate(sources, 1))

    deep = "d = " + " + ".join("1" * 600)
    earlier = first = parse(notebook("a = 1", "b = (", "c = 3"))
    for sources in [("a = 1", "b = 2", "c = 3"), ("a = 1\n", "b = (", "c = 3"), *[("a = 1\n", "b = (", deep)] * 2]:
        earlier = parse(notebook(*sources), earlier)
        assert shape(earlier) == shape(parse(notebook(*sources)))
    second = parse(notebook("a = 1", "b = 2", "c = 3"), first)
    assert [old is new for old, new in zip(first.tree.body, second.tree.body, strict=True)] == [True, False, True]


def test_a_syntax_error_is_mended_within_its_statement_and_what_moved_is_parsed_once():
    first = parse(document(TEXT))
    broken = parse(document(TEXT.replace("return x", "y = (\n    return x")), first)
    still = parse(document(TEXT.replace("return x", "y = (x +\n    return x")), broken)
    assert len(still.problems) == 1 and still.tree.body[0] is first.tree.body[0]
    assert [node.name for node in still.tree.body if node not in broken.tree.body] == ["f"]
