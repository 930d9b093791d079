import pytest

from torchwise.ide.analysis import Analyzer
from torchwise.project.project import Project

SOURCE = """import torch
labels = torch.tensor([0, 1, 1])
output = torch.nn.Linear(2, 1)(torch.rand(3, 2)).squeeze(1)
torch.nn.MSELoss()(output, labels).backward()
"""


@pytest.mark.parametrize(("version", "codes"), [((2, 11), ["TW404"]), ((2, 13), [])])
def test_a_target_of_another_dtype_breaks_the_backward_pass_of_older_releases(tmp_path, version, codes):
    path = tmp_path / "main.py"
    path.write_text(SOURCE)
    analysis = Analyzer(Project(tmp_path, torch_version=version)).analyze(path)
    assert [finding.code for finding in analysis.findings] == codes
