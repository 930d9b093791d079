"""The doctor on this interpreter, and on stand-ins for torch, its companions and `nvidia-smi`. No GPU is used."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from torchwise.cli.main import main
from torchwise.ide.doctor.elf import read_library
from torchwise.ide.doctor.examining import examine
from torchwise.ide.doctor.extensions import find_extensions
from torchwise.ide.doctor.rendering import as_markdown, as_text

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in tools are shell scripts")
COMPILER = shutil.which("cc")
PATH = os.environ["PATH"]
TORCH = """
import types, warnings
__version__ = {version!r}
version = types.SimpleNamespace(cuda={cuda!r})

class Tensor:
    add = cpu = numpy = lambda self, *arguments: self
    def cuda(self, index):
        if {kernel_error!r}:
            raise RuntimeError({kernel_error!r})
        return self

ones = from_numpy = lambda *arguments: Tensor()

class cuda:
    def is_available():
        if {warning!r}:
            warnings.warn({warning!r})
        return bool({gpus!r})
    device_count = lambda: len({gpus!r})
    get_device_name = lambda index: "Card"
    get_device_capability = lambda index: {gpus!r}[index]
    get_arch_list = lambda: {built!r}.split()
"""


class Machine:
    def __init__(self, root):
        venv.create(root / "env", symlinks=True)
        self.python = str(root / "env/bin/python")
        self.packages = next((root / "env/lib").glob("*/site-packages"))
        self.tools, self.folder = root / "tools", root / "project"
        self.tools.mkdir()
        self.folder.mkdir()

    def install(self, name, source, version=None, requires="other"):
        (self.packages / name).mkdir(exist_ok=True)
        (self.packages / name / "__init__.py").write_text(f"__version__ = {version!r}\n{source}")
        if version:
            (info := self.packages / f"{name}-{version}.dist-info").mkdir(exist_ok=True)
            (info / "METADATA").write_text(f"Version: {version}\nRequires-Dist: {requires}\n")

    def torch(self, **changes):
        usual = {"version": "2.5.0+cu124", "cuda": "12.4", "gpus": [], "built": "sm_70 sm_80 sm_90"}
        values = {**usual, "kernel_error": None, "warning": None, **changes}
        self.install("torch", TORCH.format(**values), values["version"])

    def tool(self, name, output="", status=0):
        (self.tools / name).write_text(f"#!/bin/sh\necho '{output}'\nexit {status}\n")
        (self.tools / name).chmod(0o755)

    def cards(self, count=1, driver="550.54"):
        self.tool("nvidia-smi", "\n".join(f"{driver}, GPU-a{index}, Card" for index in range(count)))

    def checks(self, level, **options):
        report = examine(self.python, self.folder, **options)
        assert report.failure is None
        assert all(check.remedy for check in report.checks if check.level == "problem")
        return {check.id: check for check in report.checks if check.level == level}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setenv("PATH", str(machine.tools))
    monkeypatch.setenv("LC_ALL", "C")
    for name in ("CUDA_VISIBLE_DEVICES", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    return machine


def test_this_interpreter_with_a_torch_py_beside_it(tmp_path, monkeypatch, capsys):
    import torch

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f".{os.pathsep}{tmp_path}")
    for name in ("torch.py", "json.py", "sitecustomize.py"):
        Path(name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert main(["doctor", "--python", sys.executable, "--output-format", "json"]) == 1
    checks = {check["id"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert torch.__version__ in checks["torch"]["message"] and checks["numpy"]["level"] == "ok"
    assert checks["shadowed"]["level"] == "problem" and "torch.py" in checks["shadowed"]["message"]
    assert not Path("ran").exists()


def test_a_healthy_machine_exits_with_0(machine, capsys):
    machine.torch(gpus=[(8, 6)])
    machine.cards()
    assert main(["doctor", "--python", machine.python]) == 0
    out = capsys.readouterr().out
    assert "`cuda:0` (Card, capability 8.6) runs" in out and "No problems found" in out


@pytest.mark.parametrize("output_format", ["full", "json", "markdown"])
def test_an_interpreter_that_cannot_run_exits_with_2(machine, capsys, output_format):
    machine.tool("python2", "SyntaxError: invalid syntax", 1)
    for python, said in (("no-such-python", "not found"), ("python2", "SyntaxError")):
        assert main(["doctor", "--python", python, "--output-format", output_format]) == 2
        assert said in capsys.readouterr()[output_format == "full"]
    assert examine(str(machine.folder)).status == "failed"


def test_without_torch(machine):
    (machine.folder / "torch").mkdir()
    assert machine.checks("problem").keys() == {"torch-missing"}


@pytest.mark.parametrize(
    ("source", "said", "remedy"),
    [
        ("raise ImportError('libcudnn.so.9: cannot open shared object file')", "libcudnn.so.9", "CUDA library"),
        ("import os, signal; os.kill(os.getpid(), signal.SIGILL)", "SIGILL", "instructions"),
        ("import os; print('OMP: Error #15', flush=True); os._exit(0)", "status 0", "OpenMP"),
        ("raise SystemExit(3)", "SystemExit", "Reinstall"),
    ],
)
def test_torch_fails_at_import(machine, source, said, remedy):
    machine.install("torch", source)
    (check,) = machine.checks("problem").values()
    assert check.id == "torch-import" and said in check.detail and remedy in check.remedy


def test_a_hanging_import_is_ended(machine, tmp_path):
    pid = tmp_path / "pid"
    machine.install("torch", f"import os, time\nopen({str(pid)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)")
    assert "hangs" in machine.checks("problem", timeout=5)["torch-import"].message
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_sigterm_ends_the_probe(machine, tmp_path):
    pid = tmp_path / "pid"
    source = f"import os, time\nwith open({str(pid)!r}, 'w') as file: file.write(str(os.getpid()))\n"
    machine.install("torch", source + "os.kill(os.getppid(), 15)\ntime.sleep(600)")
    start = f"import sys; sys.path[:0] = {sys.path!r}; from torchwise.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", start, "doctor", "--python", machine.python], timeout=60)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"


@pytest.mark.parametrize(
    ("torch", "level", "found", "words"),
    [
        ({"gpus": [(12, 0)], "kernel_error": NO_IMAGE}, "problem", "no-kernel-image", "CUDA 12.8 or later"),
        ({"gpus": [(3, 5)], "kernel_error": "CUDA error: other"}, "problem", "no-kernel-image", "older"),
        ({"gpus": [(10, 0)], "built": "sm_90 compute_90"}, "note", "no-native-kernels", "10.0"),
        ({"gpus": [(8, 0)], "kernel_error": "CUDA error: out of memory"}, "note", "gpu-busy", "nvidia-smi"),
        ({"gpus": [(8, 0)], "kernel_error": "uncorrectable ECC error"}, "problem", "gpu-failed", "reboot"),
        ({"cuda": "13.0"}, "problem", "old-driver", "580"),
        ({"warning": "CUDA unknown error"}, "problem", "cuda-unavailable", "Reboot"),
        ({"cuda": None, "version": "2.5.0+cpu"}, "problem", "cpu-build", "CUDA build"),
    ],
)
def test_the_gpu_against_the_build(machine, torch, level, found, words):
    machine.torch(**torch)
    machine.cards()
    assert words in machine.checks(level)[found].remedy
    assert machine.checks("problem").keys() <= {found}


@pytest.mark.parametrize("cuda", [None, "12.4"])
def test_no_gpu_and_no_tools_are_only_notes(machine, cuda):
    machine.torch(cuda=cuda)
    machine.install("torchviz", "")
    (machine.folder / "requirements.txt").write_text("inplace-abn\n")
    assert "setuptools-scm-missing" in machine.checks("note")
    assert machine.checks("problem") == {}
    assert machine.checks("note").keys() >= {"no-gpu", "ninja-missing", "graphviz-missing", "ipython-missing"}
    for name in ("ninja", "dot", "c++"):
        machine.tool(name)
    assert machine.checks("ok").keys() >= {"build-tools", "graphviz"}


@pytest.mark.parametrize(
    ("output", "found"),
    [
        ("Unable to determine the device handle for GPU 0000:01:00.0: GPU is lost.", "gpu-lost"),
        ("Failed to initialize NVML: Driver/library version mismatch", "driver-mismatch"),
        ("NVIDIA-SMI has failed", "driver-failed"),
    ],
)
def test_a_failing_driver(machine, output, found):
    machine.torch()
    machine.tool("nvidia-smi", output, 9)
    (check,) = machine.checks("problem").values()
    assert check.id == found and output in check.detail


@pytest.mark.parametrize(
    ("value", "visible", "level", "words"),
    [
        ("2", 0, "problem", "names GPU 2"),
        ("0,5", 1, "problem", "names GPU 5"),
        ("[0,1]", 0, "problem", "not a list"),
        ("0,0", 0, "problem", "twice"),
        ("GPU-b", 0, "problem", "UUID"),
        ("", 0, "note", "hides every GPU"),
        ("1", 1, "note", "as `cuda:0`"),
    ],
)
def test_visible_devices(machine, monkeypatch, value, visible, level, words):
    machine.torch(gpus=[(8, 0)] * visible)
    machine.cards(2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert any(words in check.message for check in machine.checks(level).values())
    assert len(machine.checks("problem")) == (level == "problem")


NMS = "raise RuntimeError('operator torchvision::nms does not exist')"


@pytest.mark.parametrize(
    ("source", "version", "requires", "level", "words"),
    [
        (NMS, "0.19.0", "torch (==2.4.0)", "problem", "requires `torch==2.4.0`"),
        (NMS, "0.20.0+cpu", "torch==2.5.0", "problem", "`cpu` build, and torch is a `cu124`"),
        ("import os; os._exit(9)", "0.20.0", "torch==2.5.0", "problem", "does not work"),
        ("", "0.19.0", "torch==2.4.0", "note", "loads, but"),
    ],
)
def test_torchvision_against_torch(machine, source, version, requires, level, words):
    machine.torch()
    machine.install("torchvision", source, version, requires)
    machine.install("torchaudio", "", "2.5.0+cu124", "torch==2.5.0+cu124")
    assert words in machine.checks(level)["torchvision-mismatch"].message
    assert "torchaudio" in machine.checks("ok")


def test_numpy_that_is_too_new(machine):
    machine.torch(version="2.1.0")
    with (machine.packages / "torch/__init__.py").open("a") as file:
        file.write("def from_numpy(array): raise RuntimeError('Numpy is not available')")
    machine.install("numpy", "zeros = abs", "2.0.0")
    assert "numpy<2" in machine.checks("problem")["numpy-mismatch"].remedy


@pytest.mark.skipif(sys.platform != "linux", reason="other systems accept any locale's name")
def test_a_missing_locale_and_another_toolkit(machine, monkeypatch):
    machine.torch()
    machine.tool("nvcc", "Cuda compilation tools, release 11.8, V11.8.89")
    monkeypatch.setenv("LC_ALL", "xx_NOWHERE.UTF-8")
    notes = machine.checks("note")
    assert "xx_NOWHERE" in notes["locale"].detail and "11.8" in notes["toolkit-mismatch"].message


def compile_library(path, source, *libraries):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [COMPILER, "-shared", "-fPIC", "-o", path, f"-Wl,-soname,{path.name},--no-as-needed", *libraries]
    subprocess.run([*command, "-xc", "-"], input=source, text=True, check=True, env={"PATH": PATH})
    return path


def calling(symbol):
    return f"void {symbol}(void); void run(void) {{ {symbol}(); }}"


@pytest.mark.skipif(sys.platform != "linux" or not COMPILER, reason="needs a C compiler on Linux")
def test_compiled_extensions(machine, tmp_path):
    machine.torch()
    c10 = compile_library(machine.packages / "torch/lib/libc10.so", "void _ZN3c103newEv(void) {}")
    runtime = compile_library(tmp_path / "away/libcudart.so.3.1", "")
    fresh = compile_library(machine.packages / "fresh/_C.so", calling("_ZN3c103newEv"), c10)
    assert "`fresh`" in machine.checks("ok")["extensions"].message
    compile_library(machine.folder / "warpctc_pytorch/_C.so", calling("_ZN3c103oldEv"), c10)
    compile_library(machine.folder / "other/_C.cpython-27-x.so", calling("_ZN3c103oldEv"), c10)
    compile_library(machine.packages / "kernels/_C.so", "", c10, runtime)
    (machine.folder / "cut.so").write_bytes(fresh.read_bytes()[:200])
    problems = machine.checks("problem")
    stale, missing = problems.pop("stale-extension"), problems.pop("cuda-runtime-missing")
    assert "_ZN3c103oldEv" in stale.detail and "CTCLoss" in stale.remedy
    assert "`libcudart.so.3.1`" in missing.message and not problems
    shutil.copy(runtime, machine.packages / "kernels")
    assert machine.checks("problem").keys() == {"stale-extension"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_a_real_extension_is_sound_until_it_needs_another_symbol(tmp_path):
    import torch

    package = Path(torch.__file__).parent
    sample = package / "lib/libtorchbind_test.so"
    if not sample.exists():
        pytest.skip("this torch ships no sample extension")
    symbol = next(name for name in read_library(sample).required() if name.startswith(b"_ZN3c10"))
    (tmp_path / "sound.so").write_bytes(sample.read_bytes())
    (tmp_path / "stale.so").write_bytes(sample.read_bytes().replace(symbol, symbol[:-1] + b"?"))
    found = find_extensions(package, [], tmp_path, Path(sys.prefix), "3.0", lambda: False)
    assert [(item.package, len(item.missing_symbols), item.missing_libraries) for item in found] == [
        ("sound", 0, ()),
        ("stale", 1, ()),
    ]


def test_what_a_package_says_stays_text(machine):
    machine.install("torch", "raise ImportError('\\x1b[2J\\n```\\n<b>')")
    report = examine(machine.python)
    assert "\x1b" not in as_text(report)
    assert "````text\nImportError: \ufffd[2J\n```\n<b>\n````" in as_markdown(report)
