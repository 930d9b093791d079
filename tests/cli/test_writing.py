import os
import stat

import pytest

from torchwise.cli.writing import WriteError, linked_files, write_together
from torchwise.rules.finding import Edit, Fix
from torchwise.source.document import Document
from torchwise.source.reading import read_document
from torchwise.source.span import Span


@pytest.fixture
def pair(tmp_path):
    paths = [tmp_path / "a.py", tmp_path / "b.py"]
    for path in paths:
        path.write_text("old")
    return paths, {path: read_document(path) for path in paths}, {path: Document(path, "new") for path in paths}


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_permissions_and_links_are_kept(tmp_path, pair):
    a, b = pair[0]
    a.chmod(0o750)
    b.rename(tmp_path / "real.py")
    b.symlink_to("real.py")
    write_together(*pair)
    assert contents(tmp_path) == {"a.py": "new", "b.py": "new", "real.py": "new"}
    assert b.is_symlink() and stat.S_IMODE(a.stat().st_mode) == 0o750


def test_a_file_that_changed_is_refused_together_with_its_partner(tmp_path, pair):
    pair[0][1].write_text("mine")
    with pytest.raises(WriteError, match="b.py was not fixed: it changed after it was read"):
        write_together(*pair)
    assert contents(tmp_path) == {"a.py": "old", "b.py": "mine"}


def test_a_read_only_file_is_refused_unless_the_system_allows_it(tmp_path, pair, monkeypatch):
    path = pair[0][0]
    path.chmod(0o444)
    if os.access(path, os.W_OK):  # As root.
        write_together([path], *pair[1:])
        assert path.read_text() == "new" and stat.S_IMODE(path.stat().st_mode) == 0o444
        path.write_text("old")
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(WriteError, match="a.py was not fixed: it is read-only"):
        write_together(*pair)
    assert contents(tmp_path) == {"a.py": "old", "b.py": "old"}


def test_a_full_disk_leaves_the_files_whole(tmp_path, pair, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(WriteError, match="No space left"):
        write_together(*pair)
    assert contents(tmp_path) == {"a.py": "old", "b.py": "old"}


def test_files_are_linked_through_shared_fixes():
    fixes = [
        Fix("", tuple(Edit(Span(path, 1, 0, 1, 0), "") for path in paths), True) for paths in ("a", "c", "d", "ac")
    ]
    assert linked_files(fixes) == [(["a", "c"], 3), (["d"], 1)]
