import pytest

from torchwise.project.discovery import project_root, site_packages, source_files
from torchwise.project.settings import find_settings


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def create(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def found(folder):
    return [path.relative_to(folder).as_posix() for path in source_files(folder, find_settings)]


@pytest.mark.parametrize("marker", ["torchwise.toml", "pyproject.toml", ".git"])
def test_the_nearest_marker_is_the_root_whatever_folder_is_open(home, marker):
    create(home, "work/.git", f"work/project/{marker}")
    assert project_root(home / "work/project/src/a.py", [home / "work/project/src"]) == home / "work/project"


def test_without_a_marker_the_root_is_the_open_folder_or_else_above_the_package(home):
    create(home, ".git", "work/code/pkg/__init__.py")
    path = home / "work/code/pkg/a.py"
    assert project_root(path, [home / "elsewhere", home / "work"]) == home / "work"
    assert project_root(path, [home]) == home / "work/code"


def test_environments_hidden_folders_and_links_to_folders_are_skipped(tmp_path):
    create(tmp_path, "b.py", "a.ipynb", "c.txt", "sub/d.py", ".ipynb_checkpoints/a.ipynb", "node_modules/e.py")
    create(tmp_path, "env/pyvenv.cfg", "env/f.py", "conda/conda-meta/x", "conda/g.py", "envs/gym.py")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert found(tmp_path) == ["a.ipynb", "b.py", "envs/gym.py", "sub/d.py"]


def test_excludes_and_gitignore(tmp_path):
    create(
        tmp_path, ".git/x", "src/a.py", "src/a_pb2.py", "src/old/b.py", "src/runs/c.py", "src/tmp1.py", "src/tmp2.py"
    )
    (tmp_path / "torchwise.toml").write_text('exclude = ["*_pb2.py", "src/old"]')
    (tmp_path / ".gitignore").write_text("runs/\n!\ntmp*.py\n")
    (tmp_path / "src/.gitignore").write_text("!tmp2.py\n")
    assert found(tmp_path) == ["src/a.py", "src/tmp2.py"]
    assert found(tmp_path / "src") == ["a.py", "tmp2.py"]
    assert found(tmp_path / "src/runs") == ["c.py"]


def test_site_packages_are_found_by_looking(home, monkeypatch):
    packages = "lib/python3.12/site-packages"
    create(home, *(f"{prefix}/{packages}/x.py" for prefix in ("p/.venv", "active", "conda", "system")))
    assert any((folder / "pytest").is_dir() for folder in site_packages(home / "none"))
    monkeypatch.setenv("CONDA_PREFIX", str(home / "conda"))
    assert site_packages(home / "none") == (home / "conda" / packages,)
    assert site_packages(home / "p") == (home / "p/.venv" / packages,)
    monkeypatch.setenv("VIRTUAL_ENV", str(home / "active"))
    (home / "active/pyvenv.cfg").write_text(f"home = {home}/system/bin\ninclude-system-site-packages = true\n")
    assert site_packages(home / "p") == (home / "active" / packages, home / "system" / packages)


def test_pre_commits_own_environment_is_passed_over(tmp_path, monkeypatch):
    for prefix in (".venv", "py_env-python3"):
        (tmp_path / prefix / "lib/python3.11/site-packages").mkdir(parents=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "py_env-python3"))
    monkeypatch.setenv("PRE_COMMIT", "1")
    assert site_packages(tmp_path) == (tmp_path / ".venv/lib/python3.11/site-packages",)
