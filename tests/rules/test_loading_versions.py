"""The checkpoint and loader rules give advice that is true for the project's torch."""

import pytest

from torchwise.ide.analysis import Analyzer
from torchwise.project.project import Project

WHOLE_MODEL = 'torch.save(torch.nn.Linear(4, 2), "model.pt")\ntorch.load("model.pt", map_location="cpu")'
DOWNLOAD = 'torch.load("download.pt", map_location="cpu")'
OLD_NEXT = "iter(torch.utils.data.DataLoader([1, 2])).next()"


@pytest.mark.parametrize(
    ("source", "version", "codes"),
    [
        (WHOLE_MODEL, (2, 5), []),
        (WHOLE_MODEL, (2, 6), ["TW806"]),
        (DOWNLOAD, (1, 12), []),
        (DOWNLOAD, (2, 5), ["TW807"]),
        (DOWNLOAD, (2, 6), []),
        (OLD_NEXT, (1, 12), []),
        (OLD_NEXT, (1, 13), ["TW713"]),
    ],
)
def test_the_finding_follows_the_version(source, version, codes, tmp_path):
    path = tmp_path / "main.py"
    path.write_text(f"import torch\n{source}\n")
    analysis = Analyzer(Project(tmp_path, torch_version=version)).analyze(path)
    assert [finding.code for finding in analysis.findings if finding.severity.value != "hint"] == codes
