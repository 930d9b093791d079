"""The extension's launcher, where its libraries have no bytecode, or can be given none."""

import os
import shutil
import subprocess
import sys

import pytest
from support.tools import ROOT

MAIN = """
import threading

def main():
    helpers = [thread for thread in threading.enumerate() if thread.daemon]
    for thread in helpers:
        thread.join()
    from torchwise.rules import inner
    print(inner.VALUE, *["helped" for _ in helpers])
"""


class Extension:
    def __init__(self, folder):
        self.launcher, self.cache = shutil.copy(ROOT / "bundled/launch.py", folder), folder / "cache"
        self.sample, ours = folder / "libs/torchwise/rules", folder / "libs/torchwise"
        shutil.copytree(ROOT / "server/torchwise/cli", ours / "cli", ignore=shutil.ignore_patterns("__pycache__"))
        (ours / "cli/main.py").write_text(MAIN)
        self.sample.mkdir()
        for package in (ours, self.sample):
            (package / "__init__.py").touch()
        self.write("1", time=1)

    def write(self, value, time):
        (self.sample / "inner.py").write_text(f"VALUE = {value}\n")
        os.utime(self.sample / "inner.py", (time, time))

    def start(self, *arguments):
        environment = {**os.environ, "TORCHWISE_CACHE_DIR": str(self.cache)}
        command = [sys.executable, "-I", "-S", self.launcher, *arguments]
        return subprocess.check_output(command, env=environment, text=True).strip()


@pytest.fixture
def read_only(tmp_path):
    extension = Extension(tmp_path)
    (extension.sample / "__pycache__").touch()  # Permissions would not stop root.
    assert extension.start() == "1"
    return extension


def test_a_writable_extension_leaves_the_cache_alone(tmp_path):
    extension = Extension(tmp_path)
    assert extension.start() == "1"
    assert list(extension.sample.glob("__pycache__/inner.*.pyc")) and not extension.cache.exists()


def test_the_second_start_compiles_only_what_has_changed(read_only):
    read_only.write("2", time=1)
    assert read_only.start() == "1"
    read_only.write("2", time=9)
    assert read_only.start() == "2"


def test_damaged_bytecode_is_compiled_again(read_only):
    for entry in read_only.cache.glob("bytecode/*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    read_only.write("2", time=1)
    assert read_only.start() == "2"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_bytecode_that_others_can_write_is_not_run(read_only):
    (read_only.cache / "bytecode").chmod(0o777)
    read_only.write("2", time=1)
    assert read_only.start() == "2"


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_helper_compiles_the_analysis_at_the_servers_first_start_only(tmp_path, is_writable):
    extension = Extension(tmp_path)
    (extension.sample / "unused.py").touch()
    if not is_writable:
        (extension.sample / "__pycache__").touch()
    assert [extension.start("server") for _ in range(2)] == ["1 helped", "1"]
    assert len([*extension.sample.glob("__pycache__/*"), *extension.cache.glob("bytecode/*")]) == 3
