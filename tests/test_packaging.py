"""The wheel, a git URL and the .vsix each give a working torchwise outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.tools import EXAMPLES, ROOT, built_vsix, find_tool, run, uses_vsix

import torchwise

PACKAGE = ROOT / "server" / "torchwise"
NATIVE = (b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def package_files(folder):
    return {
        file.relative_to(folder) for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts
    }


@pytest.fixture
def source(tmp_path):
    """A copy of what the Python package is built from, so that a build leaves nothing in the checkout."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "server", copy / "server", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def install(requirement, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", requirement)
    [installed] = venv.glob("lib/*/site-packages/torchwise")
    assert package_files(installed) == package_files(PACKAGE)
    return [venv / "bin/torchwise"]


def assert_works(command, tmp_path):
    """Checks, serves and confirms, where torch is only in the interpreter that is named for the run."""
    work = shutil.copytree(EXAMPLES, tmp_path / "a project")
    assert run(*command, "--version", cwd=work).split() == ["torchwise", torchwise.__version__]

    findings = json.loads(run(*command, "check", "--output-format=json", "denoise_cells.py", cwd=work, expect=1))
    assert [finding["code"] for finding in findings] == ["TW101"]

    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": {}}}
    assert first_answer([*command, "server"], initialize, work)["result"]["capabilities"]["hoverProvider"]

    confirm = ["confirm", "denoise_cells.py", "--device=simulated", "--python", sys.executable, "--output-format=json"]
    verdict = json.loads(run(*command, *confirm, cwd=work, expect=1))
    assert (verdict["verdict"], verdict["line"]) == ("mismatch", findings[0]["line"])

    initialize = {"seq": 1, "type": "request", "command": "initialize", "arguments": {"adapterID": "torchwise"}}
    assert first_answer([*command, "dap"], initialize, work)["body"]["supportsExceptionInfoRequest"]


def first_answer(command, request, cwd):
    """The response to one request, in the framing that LSP and DAP share."""
    body = json.dumps(request).encode()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=cwd) as process:
        process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        process.stdin.flush()
        while True:
            header = b""
            while (line := process.stdout.readline()).strip():
                header += line
            assert header, "it exited without answering"
            message = json.loads(process.stdout.read(int(re.search(rb"Content-Length: (\d+)", header)[1])))
            if 1 in (message.get("id"), message.get("request_seq")):
                process.communicate(timeout=60)
                return message


def test_a_wheel_built_from_the_sdist(source, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
    [wheel] = (tmp_path / "dist").glob("torchwise-*-py3-none-any.whl")
    assert_works(install(wheel, tmp_path), tmp_path)


def test_a_git_url(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "Import")
    assert_works(install(f"git+{source.as_uri()}", tmp_path), tmp_path)


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked vsix")
    with zipfile.ZipFile(built_vsix()) as vsix:
        vsix.extractall(folder)
    return folder / "extension"


@uses_vsix
def test_the_vsix_runs_on_the_oldest_python_with_nothing_installed(extension, tmp_path):
    assert_works([find_tool("python3.10"), "-I", "-S", extension / "bundled/launch.py"], tmp_path)


@uses_vsix
def test_the_vsix_is_universal_and_complete(extension):
    files = [extension / file for file in package_files(extension)]
    assert [file for file in files if file.read_bytes().startswith(NATIVE)] == []
    assert package_files(extension / "bundled/libs/torchwise") == package_files(PACKAGE)


@uses_vsix
def test_the_vsix_has_bytecode_that_survives_installing(extension):
    compiled = list(extension.glob("bundled/libs/torchwise/engine/__pycache__/interpreter.*.pyc"))
    is_checked_by_hash = [file.read_bytes()[4] == 0b11 for file in compiled]
    assert any(is_checked_by_hash)


@uses_vsix
def test_the_vsix_has_every_file_that_its_manifest_names(extension):
    manifest = json.loads((extension / "package.json").read_text())
    [walkthrough], [snippets] = manifest["contributes"]["walkthroughs"], manifest["contributes"]["snippets"]
    named = [manifest["icon"], snippets["path"], *(step["media"]["markdown"] for step in walkthrough["steps"])]
    assert [name for name in named if not (extension / name).is_file()] == []


@uses_vsix
def test_the_vsix_carries_the_licence_of_each_library(extension):
    libraries = list(extension.glob("bundled/libs/*.dist-info"))
    assert libraries and [library.name for library in libraries if not list(library.rglob("LICEN[SC]E*"))] == []
    notices = (extension / "dist/THIRD-PARTY-LICENSES.txt").read_text()
    for name, version in json.loads((ROOT / "package.json").read_text())["dependencies"].items():
        assert f"{name} {version}" in notices


def test_the_extension_and_the_package_have_one_version():
    assert json.loads((ROOT / "package.json").read_text())["version"] == torchwise.__version__


def test_the_lock_file_names_no_registry():
    packages = json.loads((ROOT / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []
