import ast
import contextlib

import pytest

from torchwise.runtime.flagged import PASSED, mark_line


@pytest.mark.parametrize(
    ("source", "line", "passes"),
    [
        ("x = 1", 1, True),
        ("x = 1 / 0", 1, False),
        ("x = 1; 1 / 0", 1, False),
        ("x = (1 +\n 2)", 2, True),
        ("def f():\n    return 1", 2, False),
        ("def f():\n    return 1\nassert f() == 1", 2, True),
        ("def f():\n    return 1 / 0\nf()", 2, False),
        ("def f():\n    'doc'\nassert f.__doc__ == 'doc'", 1, False),
        ("def f():\n    'doc'\nf()", 1, True),
        ("f = lambda: 1", 1, False),
        ("f = lambda: 1\nassert f() == 1", 1, True),
        ("if 0:\n    x = 1", 1, True),
        ("if 0:\n    x = 1", 2, False),
        ("if 1:\n    pass\nelif 1:\n    pass", 3, False),
        ("class A:\n    __bool__ = None\nif A():\n    pass", 3, False),
        ("for x in []:\n    pass", 1, True),
        ("for x in [1]:\n    break", 2, True),
        ("for x in 5:\n    pass", 1, False),
        ("with open('/no/such/file'):\n    pass", 1, False),
        ("try:\n    1 / 0\nexcept Exception:\n    x = 1", 2, False),
        ("try:\n    1 / 0\nexcept Exception:\n    x = 1", 4, True),
        ("match 1:\n    case 1:\n        x = 1", 3, True),
        ("match 1:\n    case 2:\n        x = 1", 2, False),
        ("match 1:\n    case 2:\n        x = 1", 1, True),
        ("'doc'\nfrom __future__ import annotations", 1, True),
    ],
)
def test_the_line_reports_only_after_it_has_run(source, line, passes):
    tree, calls = ast.parse(source), []
    assert mark_line(tree, line)
    code = compile(tree, "case.py", "exec")
    with contextlib.suppress(ZeroDivisionError, TypeError, OSError):
        exec(code, {PASSED: lambda value=None: calls.append(value) or value})
    assert bool(calls) == passes


def test_a_comment_holds_no_code():
    assert not mark_line(ast.parse("def f():\n    x = 1\n    # why\n    return x"), 3)
