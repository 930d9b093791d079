"""Every card's example runs on real torch, and hovering over that example finds the card."""

import doctest
import functools
import importlib
import re

import pytest
import torch.distributed as dist
from support.torch_state import gpus, isolated

from torchwise.ide.analysis import Analyzer
from torchwise.ide.cards import Signature, cards, describe
from torchwise.ide.cards.written import TOPICS
from torchwise.ide.hover import hover
from torchwise.project.project import Project
from torchwise.project.settings import parse_toml
from torchwise.source.document import Document

CARDS = {card.names[0]: card for card in cards().values()}
IMPORTS = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
"""
# This card's example shows the alternative, as its own package needs a compiler.
NOT_IN_ITS_EXAMPLE = {"inplace_abn.InPlaceABNSync": "from inplace_abn import InPlaceABNSync\nInPlaceABNSync(4)\n"}


@pytest.fixture(scope="module")
def names_in(tmp_path_factory):
    """The names whose cards a hover shows somewhere in the source."""
    root = tmp_path_factory.mktemp("cards")

    def analyze(source):
        project = Project(root)
        project.open(Document(root / "main.py", IMPORTS + source))
        analysis = Analyzer(project, facts=True).analyze(root / "main.py")
        uses = [use for use in analysis.apis if use.span.line > IMPORTS.count("\n") and use.name in cards()]
        shown = {use: hover(analysis, use.span.line, use.span.column)[1] for use in uses}
        return {use.name for use, text in shown.items() if cards()[use.name].pitfall in text}

    return analyze


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CARDS)
def test_the_example_gives_its_stated_results(name):
    card, scope, report = CARDS[name], {"__name__": "__main__"}, []
    exec(IMPORTS, scope)
    test = doctest.DocTestParser().get_doctest(card.example, scope, name, None, 0)
    assert any(example.want for example in test.examples)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    with isolated(), gpus(card.gpus):
        if "init_process_group" in card.example:
            dist.init_process_group("gloo")
        result = runner.run(test, out=report.append)
    assert not result.failed, "".join(report)


@pytest.mark.parametrize("name", CARDS)
def test_hovering_over_the_example_shows_the_card(name, names_in):
    source = "".join(example.source for example in doctest.DocTestParser().get_examples(CARDS[name].example))
    assert names_in(NOT_IN_ITS_EXAMPLE.get(name, source)) & set(CARDS[name].names)


@pytest.mark.parametrize("name", [name for name in cards() if name.startswith("torch.")])
def test_each_name_exists_and_is_spelt_as_the_analysis_records_it(name, names_in):
    importlib.import_module("torch.utils.checkpoint")
    functools.reduce(getattr, name.split(".")[1:], importlib.import_module("torch"))
    instances = {
        "torch.Tensor": "torch.ones(2)",
        "torch.nn.Module": "nn.Linear(2, 2)",
        "torch.optim.Optimizer": "torch.optim.SGD([])",
        "torch.optim.lr_scheduler.LRScheduler": "torch.optim.lr_scheduler.StepLR(torch.optim.SGD([]), 1)",
        "torch.amp.GradScaler": "torch.amp.GradScaler()",
        "torch.autograd.Function": "class Fn(torch.autograd.Function): ...\nFn",
    }
    owner, _, last = name.rpartition(".")
    assert name in names_in(f"{instances.get(owner, owner)}.{last}\n")


def test_there_are_enough_cards_and_no_name_has_two():
    entries = [card for path in TOPICS.glob("*.toml") for card in parse_toml(path.read_text("utf-8"))["card"]]
    assert len(entries) == len(CARDS) == len({card.title for card in CARDS.values()}) >= 80
    assert sum(len(entry["names"]) for entry in entries) == len(cards())


@pytest.mark.parametrize("name", CARDS)
def test_the_card_fits_a_hover(name):
    card = CARDS[name]
    prose = f"{card.summary} {card.pitfall} {card.instead}"
    assert len(prose) <= 450 and prose.count("`") % 2 == 0
    assert "<" not in re.sub("`.*?`", "", prose)
    assert len(card.example.splitlines()) <= 7
    assert max(len(line) for line in f"{card.title}\n{card.example}{card.diagram or ''}".splitlines()) <= 66


@pytest.mark.parametrize("name", CARDS)
def test_the_card_marks_its_own_row_among_its_siblings(name):
    card = CARDS[name]
    lines = [line for line in describe(name).splitlines() if line.startswith("|")]
    assert 2 <= len(card.table.rows) == len(lines) - 2 <= 5
    assert {line.count("|") for line in lines} == {len(card.table.columns) + 2}
    assert [line.split("`")[1] for line in lines if "▸" in line] == [card.row]


@pytest.mark.parametrize(
    "name", ["torch.Tensor.view", "torch.Tensor.expand", "torch.Tensor.repeat", "torch.from_numpy"]
)
def test_memory_is_drawn(name):
    assert f"```text\n{cards()[name].diagram}```" in describe(name)


def test_what_the_call_does_here_comes_right_under_the_title():
    here = "Copies: `x` is not contiguous after line 12."
    title, second, third = describe("torch.Tensor.reshape", here=here).split("\n\n")[:3]
    assert (title, second) == ("```python\nreshape(*shape)\n```", f"**Here:** {here}")
    assert third.startswith("**Shares or copies.**")
    assert "Here" not in describe("torch.Tensor.reshape")


def test_a_card_does_not_change_when_the_signature_arrives():
    assert describe("torch.cat", signature=Signature(("torch.cat(x)",), "Joins.")) == describe("torch.cat")
