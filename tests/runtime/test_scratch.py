import glob
import os
import shutil
from pathlib import Path

import pytest
import torch

from torchwise.runtime.patches import Patches
from torchwise.runtime.scratch import Scratch


@pytest.fixture(autouse=True)
def trial(tmp_path, monkeypatch):
    """Each test runs in a folder with two checkpoints, which must come out as it went in."""
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    torch.save("old", "best.pt")
    torch.save("old", "weights")
    before = {path.name: path.read_bytes() for path in project.iterdir()}
    with Patches() as patches:
        Scratch(str(tmp_path / "scratch"), print).install(patches)
        yield
    assert {path.name: path.read_bytes() for path in project.iterdir()} == before


@pytest.mark.parametrize("path", ["best.pt", Path("best.pt"), "./weights", "fresh.bin"])
def test_a_later_load_sees_the_save(path):
    torch.save("new", path)
    assert torch.load(os.path.abspath(path)) == "new"
    torch.save(obj="newer", f=path)
    with open(path, "rb") as file:
        assert torch.load(file) == "newer"


def test_an_untouched_checkpoint_is_read_where_it_is():
    torch.save("new", "other.pt")
    assert torch.load("best.pt") == "old"


@pytest.mark.parametrize("path", ["best.pt", "weights"])
def test_saving_through_an_open_file(path):
    with Path(path).open("wb") as file:
        torch.save("new", file)
    assert torch.load(path) == "new"


def test_the_copy_is_listed():
    torch.save("new", "fresh.pt")
    assert os.path.isfile("fresh.pt") and Path("fresh.pt").exists() and os.path.getsize("fresh.pt") > 0
    assert sorted(os.listdir()) == ["best.pt", "fresh.pt", "weights"]
    assert sorted(glob.glob("*.pt")) == sorted(path.name for path in Path().glob("*.pt")) == ["best.pt", "fresh.pt"]


@pytest.mark.parametrize("promote", ["replace", "rename", "move", "copyfile", "copy", "copy2"])
def test_promoting_a_save(promote):
    torch.save("new", "latest.tmp")
    getattr(os if hasattr(os, promote) else shutil, promote)("latest.tmp", "best.pt")
    assert torch.load("best.pt") == "new"


def test_promoting_a_file_that_was_written_by_hand():
    with open("latest.tmp", "wb") as file:
        torch.save("new", file)
    os.replace("latest.tmp", "best.pt")
    assert torch.load("best.pt") == "new"


@pytest.mark.parametrize("rotate", ["rename", "replace", "move"])
def test_rotating_keeps_the_real_checkpoint(rotate):
    getattr(os if hasattr(os, rotate) else shutil, rotate)("best.pt", "best.pt.bak")
    torch.save("new", "best.pt")
    assert (torch.load("best.pt.bak"), torch.load("best.pt")) == ("old", "new")


def test_a_finished_download_is_real(tmp_path):
    (tmp_path / "model.pt.partial").write_bytes(b"data")
    os.rename(tmp_path / "model.pt.partial", tmp_path / "model.pt")
    assert os.lstat(tmp_path / "model.pt").st_size == 4


def test_pruning_keeps_the_real_checkpoint():
    torch.save("new", "fresh.pt")
    os.remove("best.pt")
    Path("fresh.pt").unlink()
    assert not os.path.exists("fresh.pt")


def test_a_missing_folder_still_fails():
    with pytest.raises(RuntimeError, match="does not exist"):
        torch.save("new", "absent/best.pt")


@pytest.mark.filterwarnings("ignore")
def test_torchscript():
    torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save("best.pt")
    assert torch.jit.load("best.pt")(-torch.ones(1)).item() == 0


def test_other_files_are_real(tmp_path):
    (tmp_path / "log.bin").write_bytes(b"data")
    assert os.lstat(tmp_path / "log.bin").st_size == 4
