"""Judges the tools and settings that only some programs need."""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.ide.doctor.facts import Facts
from torchwise.ide.doctor.report import Check

_SMALL_SHARED_MEMORY = 256 * 1024 * 1024


def judge_system(facts: Facts) -> Iterator[Check]:
    yield from _build_tools(facts)
    python = facts.of("python")
    if python["tools"]["dot"]:
        yield Check("graphviz", "ok", "Graphviz can render graphs.")
    else:
        remedy = "Install it with the system's package manager or conda. pip's `graphviz` does not include the program."
        message = "Graphviz's `dot` is not on `PATH`. Rendering a graph, as torchviz does, needs it."
        yield Check("graphviz-missing", "note", message, remedy)
    if "IPython" not in python["packages"] and {"graphviz", "torchviz"} & python["packages"].keys():
        message = "IPython is not installed. Code that shows a graph inline imports it."
        yield Check("ipython-missing", "note", message, "Install `ipython`.")
    if python["locale_error"]:
        names = sorted(name for name in facts.variables if name == "LANG" or name.startswith("LC_"))
        yield Check(
            "locale",
            "problem" if "tensorboard" in python["packages"] else "note",
            "The locale is not installed. A program that sets it, as some releases of TensorBoard do, stops.",
            "Set `LC_ALL` to one that `locale -a` lists, such as `C.UTF-8`.",
            " ".join(f"{name}={facts.variables[name]}" for name in names),
        )
    if facts.shared_memory and facts.shared_memory < _SMALL_SHARED_MEMORY:
        message = (
            f"`/dev/shm` holds only {facts.shared_memory >> 20} MiB. DataLoader workers pass their batches through it."
        )
        yield Check(
            "shared-memory", "note", message, "Start the container with `--shm-size=8g`, or use `num_workers=0`."
        )


def _build_tools(facts: Facts) -> Iterator[Check]:
    python = facts.of("python")
    tools, packages = python["tools"], python["packages"]
    if not tools["ninja"]:
        message = "ninja is not on `PATH`. `torch.utils.cpp_extension.load` needs it."
        yield Check("ninja-missing", "note", message, "Install it with `python -m pip install ninja`.")
    if not tools["c++"] and not tools["cl"]:
        message = (
            "No C++ compiler is on `PATH`. Building an extension needs one, and so does `torch.compile` on the CPU."
        )
        yield Check("compiler-missing", "note", message, "Install g++, Xcode's command line tools, or Visual Studio's.")
    elif tools["ninja"]:
        yield Check("build-tools", "ok", "ninja and a C++ compiler are there for building extensions.")
    if "setuptools" not in packages:
        message = "setuptools is not installed. `torch.utils.cpp_extension` imports it."
        yield Check("setuptools-missing", "note", message, "Install `setuptools`.")
    if facts.wants_scm and "setuptools_scm" not in packages:
        message = f"setuptools_scm is not installed. A build that `{facts.wants_scm}` asks for may need it."
        yield Check("setuptools-scm-missing", "note", message, "Install `setuptools_scm` first.")
    cuda = facts.of("torch").get("cuda")
    if cuda and facts.toolkit and cuda.partition(".")[0] != facts.toolkit.partition(".")[0]:
        message = f"`nvcc` is CUDA {facts.toolkit} and torch uses {cuda}, so CUDA extensions will not build."
        remedy = f"To build one, install the {cuda} toolkit and point `CUDA_HOME` at it. torch itself needs no toolkit."
        yield Check("toolkit-mismatch", "note", message, remedy)
