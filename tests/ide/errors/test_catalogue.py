"""Wordings that a CPU with today's torch cannot provoke: those of GPUs, older releases and other packages."""

import re
import string
from pathlib import Path

import pytest

from torchwise.ide.catalog import find_rule
from torchwise.ide.errors.catalogue import entries
from torchwise.ide.errors.explaining import explain
from torchwise.ide.errors.phrases import Message, holes

HERE = Path(__file__).parent
WORDINGS = [
    tuple(part.strip() for part in line.split("|", 2))
    for line in (HERE / "wordings.txt").read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]


@pytest.mark.parametrize(("entry", "detail", "message"), WORDINGS, ids=[row[0] for row in WORDINGS])
def test_a_wording_is_recognised_bare_and_in_a_traceback(entry, detail, message):
    traceback = f'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    run()\n{message}\n'
    for text in (message, traceback, re.sub(r"^[\w.]+Error: ", "", message)):
        explanation = explain(text)
        assert explanation.id == entry
        assert detail in explanation.cause


def test_every_entry_has_an_example():
    provoked = re.findall(r"^--- ([\w-]+)", (HERE / "provoked.txt").read_text(encoding="utf-8"), re.MULTILINE)
    assert {entry.id for entry in entries()} == {*provoked, *(row[0] for row in WORDINGS)}


def test_entries_are_well_formed():
    assert len({entry.id for entry in entries()}) == len(entries())
    for entry in entries():
        assert entry.fix and (entry.match or entry.weak) and bool(entry.weak) == bool(entry.near), entry.id
        assert all(find_rule(code) for code in entry.rules), entry.id
        assert all(text.count("`") % 2 == 0 for text in (entry.title, entry.cause, *entry.fix)), entry.id
        for phrase, sentence in entry.details:
            assert {field for _, field, _, _ in string.Formatter().parse(sentence) if field} <= holes(phrase), entry.id


@pytest.mark.parametrize(
    "error",
    [
        "TypeError: object of type 'int' has no len()",
        "TypeError: f() takes 2 positional arguments but 3 were given",
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "NameError: name 'total' is not defined",
        "ModuleNotFoundError: No module named 'torchmetrics'",
        "NotImplementedError",
        "EOFError: Ran out of input",
        "KeyError: 'loss'",
    ],
)
def test_an_ordinary_python_error_is_unknown(error):
    explanation = explain(f'Traceback (most recent call last):\n  File "a.py", line 7, in f\n    run()\n{error}')
    assert (explanation.status, explanation.exception) == ("unknown", error.partition(":")[0])
    assert explanation.frame.frame.line == 7


@pytest.mark.parametrize(
    ("entry", "path", "function", "source", "error"),
    [
        ("dataset-without-getitem", "utils/data/dataset.py", "__len__", "raise", "NotImplementedError"),
        ("missing-forward", "nn/modules/module.py", "forward", "raise", "NotImplementedError"),
        ("rng-state", "random.py", "set_rng_state", "g.set_state(s)", "TypeError: expected a torch.ByteTensor"),
        ("unequal-stack", "collate.py", "collate", "torch.stack(b)", "RuntimeError: Sizes of tensors must match"),
    ],
)
def test_an_old_wording_is_known_by_its_frame(entry, path, function, source, error):
    frame = f'  File "/env/site-packages/torch/{path}", line 7, in {function}\n    {source}'
    assert explain(f"{frame}\n{error}").id == entry


def test_a_guess_says_so():
    explanation = explain("TypeError: f() takes 2 positional arguments but 3 were given")
    assert explanation.id == "hook-signature" and "guess" in explanation.notes[0]


def test_a_phrase_ignores_case_and_wrapping():
    message = Message("Got SHAPE [2,\n 3] on de\nvice cuda:0. Then more")
    assert message.find("shape [{shape}] ... device {device}") == {"shape": "2, 3", "device": "cuda:0"}
    assert message.find("shape [{shape}] in") is None
