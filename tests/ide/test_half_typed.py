"""A statement that is being typed must not get other code blamed."""

import ast

import pytest

from torchwise.ide.analysis import Analyzer
from torchwise.ide.diagnostics import diagnose
from torchwise.ide.selection import Selection
from torchwise.project.project import Project
from torchwise.source.document import Document

PROGRAM = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = nn.Linear(4, 3)
        self.scale = nn.Parameter(torch.empty(3, 3))
        nn.init.xavier_uniform_(self.scale)

    def forward(self, x):
        logits = self.logits(x)
        return logits @ self.scale


model = Net()
model.cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler()
for batch in torch.randn(10, 8, 4):
    optimizer.zero_grad()
    loss = model(batch.cuda()).square().mean()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
"""
LINES = PROGRAM.splitlines()
CALLS = [n for n, line in enumerate(LINES) if line.endswith(")")]
MISTAKE = "torch.ones(2) + torch.ones(2).cuda()\n"


def loud_codes(analyzer, path, text):
    analyzer.project.open(Document(path, text))
    findings = diagnose(analyzer.analyze(path), Selection(), syntax_errors=False)
    return [finding.code for finding in findings if finding.severity.is_loud]


@pytest.mark.parametrize("number", CALLS, ids=[LINES[number].strip() for number in CALLS])
def test_an_unclosed_call_brings_no_finding_and_hides_no_other(number, tmp_path):
    analyzer, path = Analyzer(Project(tmp_path)), tmp_path / "main.py"
    head = "\n".join([*LINES[:number], LINES[number][:-1], *LINES[number + 1 :]])
    with pytest.raises(SyntaxError):
        ast.parse(head)
    assert loud_codes(analyzer, path, f"{head}\n{MISTAKE}") == ["TW101"]


def test_the_whole_program_is_clean(tmp_path):
    assert loud_codes(Analyzer(Project(tmp_path)), tmp_path / "main.py", PROGRAM) == []
