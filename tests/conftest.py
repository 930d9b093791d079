import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
    """No test touches the user's own cache, whatever the scope of its fixtures."""
    folder = os.environ["TORCHWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="torchwise-cache-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.device_count():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch):
    folder = os.path.join(os.environ["TORCHWISE_CACHE_DIR"], os.urandom(8).hex())
    monkeypatch.setenv("TORCHWISE_CACHE_DIR", folder)
    return folder
