"""Imports, fields and decorated functions that are defined on first use mean what they do in Python."""

import ast

import pytest
from support.fixtures import findings, write

from torchwise.engine.entries import Entry
from torchwise.ide.analysis import Analyzer
from torchwise.ide.running import Runner
from torchwise.project.bindings import children, returns_its_argument
from torchwise.project.project import Project
from torchwise.source.document import Document

REGISTER = "MODELS = {}\ndef register(function):\n    MODELS[function.__name__] = function\n    return function\n"
MAKE = "import torch\nfrom registry import register\n@register\ndef make():\n    return torch.ones(2)\n"
MAIN = "import torch\nfrom models import make\ntorch.ones(2, device=0) + make()\n"


def steps(root, registry):
    write(root, {"registry.py": registry, "models.py": MAKE, "main.py": MAIN})
    project = Project(root)
    outcome = Runner(project, project.module(root / "main.py"), {}, lambda: None).run(Entry(None))
    assert [report.rule.code for report in outcome.reports] == ["TW101"]
    return outcome.steps


def test_a_decorator_that_returns_the_function_is_not_run(tmp_path):
    longer = REGISTER.replace("    return", "    print(function)\n" * 20 + "    return")
    assert steps(tmp_path, REGISTER) == steps(tmp_path, longer)


def test_it_is_run_once_an_edit_makes_it_return_another(tmp_path):
    write(tmp_path, {"registry.py": REGISTER, "models.py": MAKE, "main.py": MAIN})
    analyzer = Analyzer(Project(tmp_path))
    assert analyzer.analyze(tmp_path / "main.py").findings
    edited = REGISTER.replace("return function", "return lambda: function().cuda()")
    analyzer.project.open(Document(tmp_path / "registry.py", edited))
    assert not analyzer.analyze(tmp_path / "main.py").findings


def test_a_script_still_fills_its_registry(tmp_path):
    script = MAKE.replace("import register", "import MODELS, register") + "torch.ones(2, device=0) + MODELS['make']()\n"
    assert [finding.code for finding in findings(tmp_path, {"registry.py": REGISTER, "main.py": script})] == ["TW101"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if f.skip: return f\n seen.append(f)\n return f", True),
        ("f = wrap(f)\n return f", False),
        ("if off: return\n return f", False),
        ("if on: return f", False),
        ("def f(): pass\n return f", False),
        ("yield\n return f", False),
    ],
)
def test_returning_the_argument(body, expected):
    assert returns_its_argument(ast.parse(f"def decorate(f):\n {body}").body[0]) is expected


def test_the_last_of_an_imports_names_wins(tmp_path):
    source = "from torch import ones, cat as make, zeros as make\ndef f():\n    return ones(2, device=0) + make(2)\n"
    assert [finding.code for finding in findings(tmp_path, {"main.py": source})] == ["TW101"]


def test_a_field_has_its_literal(tmp_path):
    config = "from dataclasses import dataclass\n@dataclass\nclass Config:\n    width: int = 3\n"
    source = "import torch\nfrom config import Config\ntorch.ones(2) + torch.ones(Config().width)\n"
    assert [finding.code[:3] for finding in findings(tmp_path, {"config.py": config, "main.py": source})] == ["TW4"]


def test_children_are_the_nodes_that_ast_gives_but_for_contexts():
    source = """
def f(a, /, *b, c, d=1, **e):
    global g
    def inner():
        nonlocal a
    match {**e, "k": a[1:] < 2}:
        case P(1, x=[y, *z]) | {"k": None, **rest}:
            import os.path as p
"""
    for node in ast.walk(ast.parse(source)):
        assert children(node) == [one for one in ast.iter_child_nodes(node) if not isinstance(one, ast.expr_context)]
