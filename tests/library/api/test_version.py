import pytest

from torchwise.project.project import Project
from torchwise.project.settings import SettingsError, find_settings


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["torch-2.4.1+cu121.dist-info"], (2, 4)),
        (["torch-1.13.0-py3.9.egg-info"], (1, 13)),
        (["torch-2.9.0.dist-info", "torch-2.10.0a0+git1234.dist-info"], (2, 10)),
        (["torchvision-0.19.0.dist-info", "torch_geometric-2.5.0.dist-info", "torch-nightly.dist-info"], None),
    ],
)
def test_reads_the_installed_version(tmp_path, folders, expected):
    for folder in folders:
        (tmp_path / folder).mkdir()
    assert Project(tmp_path, site_packages=[tmp_path / "missing", tmp_path]).torch_version == expected


def test_notices_an_upgrade(tmp_path):
    project = Project(tmp_path, site_packages=[tmp_path])
    (tmp_path / "torch-2.6.0.dist-info").mkdir()
    project.refresh()
    assert project.torch_version == (2, 6)


def test_the_setting_wins(tmp_path):
    (tmp_path / "torch-2.6.0.dist-info").mkdir()
    (tmp_path / "torchwise.toml").write_text('torch-version = "1.10"')
    chosen = find_settings(tmp_path).torch_version
    assert Project(tmp_path, site_packages=[tmp_path], torch_version=chosen).torch_version == (1, 10)


@pytest.mark.parametrize("value", ["2.10", '"2"', '"latest"', '">=2.4"'])
def test_refuses_what_is_no_version(tmp_path, value):
    (tmp_path / "torchwise.toml").write_text(f"torch-version = {value}")
    with pytest.raises(SettingsError, match="`torch-version` must be a string such as"):
        find_settings(tmp_path)
