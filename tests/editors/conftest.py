import contextlib
import shutil
import sys
from pathlib import Path

import pytest
from support.code_server import CodeServer
from support.tools import EXAMPLES, built_vsix, find_tool

PYTHON_FOLDER = (Path(sys.executable).parent,)
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def extensions(tmp_path_factory):
    """An extensions folder into which the packaged .vsix was installed."""
    home = tmp_path_factory.mktemp("install")
    find_tool("chromium")
    CodeServer(find_tool("code-server"), home, home / "extensions").install(built_vsix())
    return home / "extensions"


@pytest.fixture
def folder(tmp_path):
    """The workspace, with a copy of the examples."""
    return Path(shutil.copytree(EXAMPLES, tmp_path / "examples"))


@pytest.fixture(scope="session")
def launch(extensions):
    """A context manager that opens a folder in VS Code. The last screen is left in `home`."""
    from playwright.sync_api import expect, sync_playwright
    from support.workbench import TIMEOUT_MS, Workbench

    @contextlib.contextmanager
    def start(folder, home, settings=(), path=PYTHON_FOLDER, trusted=True, extensions=extensions, **page_options):
        server = CodeServer(find_tool("code-server"), home / "home", extensions)
        server.configure({"torchwise.debug.device": "simulated", **dict(settings)})
        with contextlib.ExitStack() as stack:
            url = stack.enter_context(server.serve(path, trusted))
            stack.callback(lambda: print(server.log()))
            # Playwright holds the thread's event loop while it runs, so it must not outlive a test module.
            playwright = stack.enter_context(sync_playwright())
            browser = playwright.chromium.launch(executable_path=find_tool("chromium"), args=CHROMIUM_FLAGS)
            stack.callback(browser.close)
            page = browser.new_page(**{"viewport": {"width": 1400, "height": 1000}, **page_options})
            stack.callback(page.screenshot, path=home / "last-screen.png")
            page.set_default_timeout(TIMEOUT_MS)
            expect.set_options(timeout=TIMEOUT_MS)
            page.goto(f"{url}?folder={folder}")
            workbench = Workbench(page, folder, server)
            stack.callback(workbench.print_notifications)
            yield workbench

    return start


@pytest.fixture
def vscode(launch, folder, tmp_path):
    """A function that opens `folder` in a VS Code of the test's own."""
    with contextlib.ExitStack() as stack:
        yield lambda *settings, **options: stack.enter_context(launch(folder, tmp_path, *settings, **options))
