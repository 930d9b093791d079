import ast
import inspect
import json.decoder
import textwrap
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchwise.ide.stack import call_deep
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.parsing import BROKEN, parse

PATH = Path("a.py")


def parsed(text):
    return parse(Document(PATH, text))


def recovered(text):
    return ast.unparse(parsed(text).tree).replace(BROKEN, "B").replace("\n\n", "\n")


def simple_statements(tree):
    """Each with the positions of everything inside it."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.stmt) and not hasattr(node, "body"))
    return {ast.dump(node, include_attributes=True) for node in nodes}


@pytest.mark.parametrize(
    ("broken", "stand_in"),
    [
        ("self.", "B()"),
        ("x.", "B()"),
        ("torch.", "B()"),
        ("print(x, ", "B()"),
        ("x.view(", "B()"),
        ("torch.cuda.set_device(", "B()"),
        ("torch.nn.init.normal_(", "B()"),
        ("x == ", "B()"),
        ("f.g(dim=", "B()"),
        ("y = x.", "B(y)"),
        ("y = x.to(", "B(y)"),
        ("y = torch.zeros(3, device=", "B(y)"),
        ("y: Tensor = ", "B(y)"),
        ("y += ", "B(y)"),
        ("a, (b, *c) = ", "B(a, b, c)"),
        ("a = b = f(", "B(a, b)"),
        ("batch[key] = ", "B(batch)"),
        ("cfg.device = ", "B(cfg)"),
        ("y = 'a = b", "B(y)"),
        ("self.mask = torch.", "B()\nself.mask = B()"),
        ("self.fc.to(", "B()(self.fc)\nB()\nself.fc = B()"),
        ("self.register_buffer(", "B()"),
        ("model.to(", "B()(model)\nB(model)"),
        ("items.append(x", "B()(items)\nB(items)"),
        ("y = x.add_(", "B()(x)\nB(y, x)"),
        ("setup(model, 3", "B()(model)\nB()"),
        ("torch.nn.init.normal_(self.weight, ", "B()(self.weight)\nB()"),
        ("super().__init__(", "super().__init__(*B())\nB()"),
        ("f(x).sum().backward(", "B()(x)\nB().backward()\nB()"),
        ("print((n := ", "B(n)"),
        ("del a, b[", "B(a, b)"),
        ("return x.", "B()\nreturn B()"),
        ("import torch.", "B()"),
        ("import numpy as np,", "B(np)"),
        ("from a import (b, c as d,", "B(d, b)"),
        ("$", "B()"),
    ],
)
def test_a_broken_statement_forgets_only_what_it_may_change(broken, stand_in):
    assert recovered(f"import torch\n{broken}\nafter = 1\n") == f"import torch\n{stand_in}\nafter = 1"


@pytest.mark.parametrize(
    ("text", "expected", "lines"),
    [
        ("if x\n    a\nelse:\n    b\n", "if B():\n    a\nelse:\n    b", [1]),
        ("if f(x:\n    a\nb\n", "if B():\n    a\nb", [1]),
        ("for i, x in zip(\n    a = 1\n", "for i, x in B():\n    a = 1", [1]),
        ("with open(p) as f\n    a\n", "with B() as f:\n    a", [1]),
        ("def f(self, x: T, y=, *\n    return x\n", "def f(self, x: T, y):\n    return x", [1]),
        ("def f(\n    a,\n    b c,\n):\n    return a\n", "def f(a, b):\n    return a", [1]),
        ("def f(a='x', b\n    return a\n", "def f(a, b):\n    return a", [1]),
        ("class Net(nn.Module\n    a = 1\n", "class Net(nn.Module):\n    a = 1", [1]),
        ('def"\n    a\n', "def _():\n    a", [1]),
        ("class Net(nn.):\n    a = 1\n", "class Net(B()):\n    a = 1", [1]),
        ("def f():\nb\n", "def f():\n    return B()\nb", [1]),
        ("if a:  # later\nb\n", "if a:\n    pass\nb", [1]),
        ("try:\n    a\nb\n", "if True:\n    a\nb", [1]),
        ("try:\n    a\nexcept E as e\n    b\n", "try:\n    a\nexcept B() as e:\n    b", [3]),
        ("a\nelse:\n    b\n", "a\nif B():\n    b", [2]),
        ("@\ndef f(): a\n", "@B()\ndef f():\n    a", [1]),
        ("@cache\nb\n", "B()\nb", [1]),
        ("match a:\n    case [:\n        b\n", "match a:\n    case _ if B():\n        b", [2]),
        ("match a:\n    case 1: b\nc.\n", "match a:\n    case 1:\n        b\nB()", [3]),
        ("a\n    b\nc\n", "a\nb\nc", [2]),
        ("if a:\n    b\n  c\n    d\n", "if a:\n    b\n    c\n    d", [3]),
        ("def f():\n    a\nb.\n    c\n", "def f():\n    a\n    B()\n    c", [3]),
        ("m = S(\n    L(3,\n    R(),\n)\nb\n", "B(m)\nb", [1]),
        ("m = [\n1,\n2 3,\n]\nb\n", "B(m)\nb", [1]),
        ("a = f(\nb = 1\nc = 2)\n", "B(a)\nb = 1\nB(c)", [1, 3]),
        ('a = """x\nb = 1\n', "B(a)\nb = 1", [1]),
        ('a = """\ndef f():\n    """Doc."""\n', 'B(a)\ndef f():\n    """Doc."""', [1]),
        ('"""\ndef f():\n    """\n    Doc."""\n', 'B()\ndef f():\n    """\n    Doc."""', [1]),
        ("a = 1 + \\\n\nb\n", "B(a)\nb", [1]),
        ("a\0\nb = '\ud800'\nc\n", "B()\nB(b)\nc", [1, 2]),
    ],
)
def test_structure_survives(text, expected, lines):
    assert recovered(text) == expected
    assert [problem.span.line for problem in parsed(text).problems] == lines


MODULE = '''\
import torch

class Net(torch.nn.Module):
    """Décor."""

    def forward(self, x):
        é = x.view(  # comment (
            "é)", -1)
        {}
        if é:
            return f"{{x!r}} '"
        return x + torch.ones(3)

def other(a):
    """More."""
    return [a,
  a]
'''


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "statement",
    [
        'y = torch.cat([x[0], {"a": (1, 2)}["a"]], dim=1)',
        "for i, (a, b) in enumerate(x): pass",
        'y = """it\'s"""',
        "def inner(a, b: int = 3) -> None: pass",
        "with torch.no_grad() as g: pass",
    ],
)
def test_no_keystroke_moves_or_removes_another_statement(statement, ending):
    others = simple_statements(ast.parse(MODULE.format("")))
    for length in range(len(statement) + 1):
        text = MODULE.format(statement[:length]).replace("\n", ending)
        assert others <= simple_statements(parsed(text).tree), statement[:length]


@pytest.mark.parametrize("module", [json.decoder, textwrap, ast])
def test_real_code_after_a_broken_line_parses_as_python_parses_it(module):
    source = inspect.getsource(module)
    result = parsed(f"x = f(\n{source}")
    result.tree.body.pop(0)
    assert ast.dump(result.tree, include_attributes=True) == ast.dump(ast.parse(f"\n{source}"), include_attributes=True)
    assert len(result.problems) == 1


@pytest.mark.parametrize(
    "text", ["a\n      bad = é + other\n", "if a:\n\tb\n        bad = é + other\n", "\ufeffé + other\n"]
)
def test_a_reindented_statement_keeps_its_columns(text):
    document = Document(PATH, text)
    name = next(node for node in ast.walk(parse(document).tree) if getattr(node, "id", "") == "other")
    start, end = (document.column(name.lineno, offset) for offset in (name.col_offset, name.end_col_offset))
    assert document.line_text(name.lineno)[start:end] == "other"


def test_form_feeds_and_unicode_separators_do_not_end_lines():
    result = parsed("a = '\u2028'\n\x0c\nb.\n\x0cc = 1\n")
    assert [node.lineno for node in result.tree.body] == [1, 3, 4]
    assert [problem.span.line for problem in result.problems] == [3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%matplotlib inline\na\n", "B()\na"),
        ("!echo 'it (\\\n  more\na\n", "B()\na"),
        ("if a:\n    !ls\nb\n", "if a:\n    B()\nb"),
        ("files = !ls (\na\n", "B(files)\na"),
        ("%store -r a b\n", "B(a, b)"),
        ("torch.cat?\n??torch\n", "B()\nB()"),
        ("%time y = f(\n  x)\n", "pass\ny = f(x)"),
        ("%%time\na\n", "B()\na"),
        ("# %%\n%%bash\nls (\n# %%\na\n", "B()\na"),
        ("!ls\na = (b\n% c\n!= d)\n", "B()\na = b % c != d"),
    ],
)
def test_ipython_syntax_is_no_problem(text, expected):
    assert (recovered(text), parsed(text).problems) == (expected, ())


def test_a_timed_statement_keeps_its_columns():
    assert parsed("%time   y = 1\n").tree.body[1].col_offset == 8


def test_notebook_cells_break_alone():
    cells = ['a = """', "b = 1", '"""\nif c:', "    d", "%%bash\n# %%\nls (", "pip install torch"]
    document = NotebookDocument.join(PATH, enumerate(cells, 1))
    result = parse(document)
    assert ast.unparse(result.tree).replace(BROKEN, "B") == "B(a)\nb = 1\nB()\nif c:\n    pass\nd\nB()\nB()"
    assert [document.locate(problem.span.line)[0] for problem in result.problems] == [1, 3, 3]


@pytest.mark.parametrize(
    "deep",
    [
        "x = " + "(" * 500 + ")" * 500,
        "x = " + "-" * 20_000 + "1",
        "".join(" " * depth + "if a:\n" for depth in range(150)) + " " * 150 + "b",
        "if a: pass\n" + "elif a: pass\n" * 8000,
    ],
    ids=["brackets", "operators", "blocks", "elif"],
)
def test_too_deep_nesting_costs_only_that_statement(deep):
    result = call_deep(lambda: parsed(f"before = 1\n{deep}\nafter = 2\n"))
    assert result.problems
    assert [ast.unparse(result.tree.body[index]) for index in (0, -1)] == ["before = 1", "after = 2"]


def test_the_users_code_raises_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert parsed("a = '\\d'\n").problems == ()


PIECES = ["if ", "else", "elif ", "try", "except", "finally", "def ", "class ", "match ", "case ", "for ", "with ", "@"]
PIECES += [
    *"()[]{}:=,.#\\'\"%!?\t\f\r\0é²*",
    '"""',
    "\n",
    "\n",
    "\n  ",
    ":\n    ",
    "a",
    "self",
    " as ",
    " ",
    "None",
    ":=",
]


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_a_tree_that_lies_within_it(text):
    document = Document(PATH, f"first = 1\n{text}")
    tree = parse(document).tree
    assert ast.unparse(tree.body[0]) == "first = 1"
    for node in ast.walk(tree):
        if hasattr(node, "end_lineno"):
            assert node.end_col_offset <= len(document.lines[node.end_lineno - 1].encode())


@pytest.mark.parametrize(
    ("cell", "is_valid"),
    [("  # note\n  a = 1\n\n  if a:\n    b = 2", True), ("# note\n  a = 1", False), ("    a = 1\n  b = 2", False)],
)
def test_a_cell_may_be_indented_as_a_whole(cell, is_valid):
    parsed = parse(NotebookDocument.join(Path("book.ipynb"), [(1, cell)]))
    assert (not parsed.problems) == is_valid
