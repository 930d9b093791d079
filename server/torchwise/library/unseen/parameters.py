"""The value that an unseen caller passes for a parameter."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from torchwise.engine.classes import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.sizes import fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Number, Plain, Value
from torchwise.library.facts.device import UNKNOWN, Device, How, Origin
from torchwise.library.hints import Hint, prove, set_hint
from torchwise.library.nn.functions import FUNCTION
from torchwise.library.nn.members import is_module
from torchwise.library.unseen.usage import Usage, usage_of
from torchwise.project import reads
from torchwise.project.index import is_test
from torchwise.project.module import ModuleFile
from torchwise.project.project import Project

_IMPORTS_TORCH = r"(?m)^[ \t]*(?:import|from) .*(?:torch|Tensor)"
_IMPORTS_TRANSFORMS = r"(?m)^(?:import|from) torchvision\b.*\btransforms\b"
_IMPORTS_LAYERS = r"(?m)^(?:import|from) torch\b.*\bnn\b"
_DATA_PACKAGES = ("torch.utils.data.", "torchvision.datasets.", "torchvision.transforms.")
_PIPELINE = re.compile(r"collate_fn *=.*|Compose\(\s*\[(?:[^][]|\[[^][]*\])*")
_TENSOR = re.compile(r"(?:\w+\.)*(?:Float|Long|Bool|Int)?Tensor")
_COLLECTION = re.compile(r"(?i)(optional\[)?(\w+\.)?(list|tuple|sequence|dict)")


def uses_torch(it: Interpreter, file: ModuleFile | None = None) -> bool:
    return it.reads.ask(reads.file_matches, (file or it.frame.file).path, _IMPORTS_TORCH)


def project_uses_torch(it: Interpreter) -> bool:
    return it.reads.ask(reads.project_matches, _IMPORTS_TORCH)


def parameter_value(it: Interpreter, function: Place, parameter: ast.arg, owner: Value | None) -> Value:
    at, name, usage = function.to(parameter), getattr(function.node, "name", ""), usage_of(function, parameter)
    if usage.annotation in ("int", "float", "str", "bool"):
        return Number(fresh(parameter.arg)) if usage.annotation == "int" else Plain(usage.annotation)
    device = Device("follows", leader=f"`{parameter.arg}`", origin=Origin(How.ARGUMENT, at))
    names_tensor = _TENSOR.search(usage.annotation) is not None
    is_plain = usage.is_plain and not names_tensor
    holds_arrays = names_tensor and _COLLECTION.match(usage.annotation) is not None
    is_activation = is_module(owner) and name == "forward" and usage.position == 1 and not usage.is_tested
    is_gradient = name == "backward" and usage.position > 0 and isinstance(owner, Instance) and owner.is_a(FUNCTION)
    if usage.is_module:
        device = replace(device, is_chosen=True)
    is_array = is_gradient or usage.is_array or usage.is_optional_tensor or (is_activation and not usage.is_container)
    known = Hint(
        UNKNOWN if is_plain or _works_on_host(it, owner, name, usage) else device,
        is_array and not holds_arrays and not is_plain,
        holds_arrays,
        is_plain,
        is_activation,
    )
    value = set_hint(it, Symbolic(parameter.arg, at), known)
    is_tensor = _TENSOR.fullmatch(usage.annotation) and not usage.has_default and uses_torch(it)
    return prove(it, value) if is_tensor else value


def _works_on_host(it: Interpreter, owner: Value | None, function: str, usage: Usage) -> bool:
    """Tests run, modules are built, and samples are loaded, transformed and collated, before anything is moved."""
    bases = [*owner.cls.natives, *getattr(owner.cls, "unknown_bases", ())] if isinstance(owner, Instance) else []
    if any(base.startswith(_DATA_PACKAGES) for base in bases) or is_test(it.file.path, it.reads.project.root):
        return True
    if (is_module(owner) and function == "__init__") or function == "__getitem__" or "ndarray" in usage.annotation:
        return True
    transforms, layers = (
        it.reads.ask(reads.file_matches, it.file.path, text) for text in (_IMPORTS_TRANSFORMS, _IMPORTS_LAYERS)
    )
    if transforms and not layers:
        return True
    name = owner.cls.name if isinstance(owner, Instance) and function == "__call__" else function
    return (owner is None or function == "__call__") and name in it.reads.ask(_pipeline_names)


def _pipeline_names(project: Project) -> frozenset[str]:
    """The names that the project uses as a loader's `collate_fn` or as a step of a `Compose`."""
    texts = (project.index.text(path) for path in project.index.files_matching("collate_fn|Compose"))
    return frozenset(word for text in texts for use in _PIPELINE.findall(text) for word in re.findall(r"\w+", use))
