import pytest

from torchwise.project.settings import Settings, SettingsError, find_settings


def test_every_setting_is_read(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.torchwise]\nselect = ["TW1"]\nignore = ["TW101"]\nexclude = ["old/"]\nextra-paths = ["a/../lib"]\n'
        '[tool.torchwise.severity]\ndevice = "hint"\n'
    )
    assert find_settings(tmp_path / "sub") == Settings(
        tmp_path / "pyproject.toml", ("TW1",), ("TW101",), ("old/",), (("device", "hint"),), (tmp_path / "lib",)
    )


def test_the_nearest_settings_win_and_the_search_ends_with_the_repository(tmp_path):
    inner = tmp_path / "inner"
    inner.mkdir()
    (tmp_path / "pyproject.toml").write_text('[tool.torchwise]\nignore = ["outer"]')
    (inner / "pyproject.toml").write_text('[project]\ndependencies = ["torchwise"]')
    assert find_settings(inner).ignore == ("outer",)
    (inner / ".git").mkdir()
    assert find_settings(inner) == Settings()
    (tmp_path / "torchwise.toml").write_text('ignore = ["own file"]')
    assert find_settings(tmp_path).ignore == ("own file",)


def test_a_broken_pyproject_that_is_not_ours_is_no_concern(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "pyproject.toml").write_text("[broken")
    assert find_settings(tmp_path) == Settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select = [", "not valid TOML"),
        ("exlude = []", r"unknown setting `exlude` \(did you mean `exclude`"),
        ('select = "TW101"', "`select` must be a list of strings"),
        ("extra-paths = [1]", "`extra-paths` must be a list of strings"),
        ('severity = "error"', "`severity` must be a table"),
        ('severity = { TW101 = "fatal" }', "`severity.TW101` must be one of error, warning"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(tmp_path, text, message):
    (tmp_path / "torchwise.toml").write_text(text)
    with pytest.raises(SettingsError, match=f"torchwise.toml: {message}"):
        find_settings(tmp_path)
