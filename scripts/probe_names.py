"""Regenerates the list of torch's names and keywords from the installed torch."""

from __future__ import annotations

import ast
import importlib
import inspect
import json
import pkgutil
import re
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from torchwise.library.api import names

MODULES = (
    "", "amp", "autograd", "backends", "backends.cudnn", "cuda", "cuda.amp", "distributions", "fft", "hub", "jit",
    "linalg", "nn", "nn.functional", "nn.init", "nn.parallel", "nn.utils", "nn.utils.rnn", "optim",
    "optim.lr_scheduler", "special", "utils", "utils.checkpoint", "utils.data",
)  # fmt: skip
CLASSES = ("Tensor", "nn.Module", "nn.DataParallel", "nn.parallel.DistributedDataParallel")
COUNTED = ("torch.nn", "torch.optim", "torch.utils.data")
"""Where the number of arguments is listed too."""
STUBS = {"torch": "_VariableFunctions.pyi", "torch.nn.functional": "_nn.pyi", "torch.Tensor": "__init__.pyi"}
NUMPY_SPELLINGS = {"dim": ["axis"], "keepdim": ["keepdims"], "input": ["x", "a", "x1"], "other": ["x2"]}
DECLARED_ELSEWHERE = {"torch.nn.Module.to": ["device", "dtype", "tensor", "non_blocking", "memory_format"]}
"""Those that take `**kwargs` and check them by hand."""


def attributes(owner: Any) -> list[str]:
    found = set(dir(owner)) | set(getattr(owner, "_lazy_modules", ()))
    if inspect.ismodule(owner):
        if type(owner) is not type(re):  # a wrapper that gives a module properties
            found |= {*dir(type(owner)), *dir(owner.m)}
        found |= set(getattr(owner, "_deprecated_attrs", ()))
        found |= {module.name for module in pkgutil.iter_modules(getattr(owner, "__path__", ()))}
    elif issubclass(owner, torch.nn.Module):
        found |= set(vars(torch.nn.Module())) | set(re.findall(r"self\.(\w+)", inspect.getsource(owner)))
    return sorted(name for name in found if not name.startswith("_"))


def is_borrowed(module: Any, name: str) -> bool:
    """Whether a module only imports this for its own use, as `torch.nn.functional` does `math` and `Tensor`."""
    member = inspect.getattr_static(module, name, None)
    if name in getattr(module, "__all__", ()) or not (inspect.ismodule(member) or callable(member)):
        return False
    if inspect.ismodule(member):
        return not member.__name__.startswith(f"{module.__name__}.")
    home = getattr(member, "__module__", None) or "torch"
    is_part = inspect.isclass(member) and not hasattr(module, "__path__")
    return not home.startswith(module.__name__ if is_part else "torch")


def stubbed(space: str) -> dict[str, set[str]]:
    """The parameters of every overload of the functions that are written in C++."""
    found: dict[str, set[str]] = defaultdict(set)
    body = ast.parse(Path(torch.__file__).with_name("_C").joinpath(STUBS[space]).read_text("utf-8")).body
    if space == "torch.Tensor":
        body = next(node.body for node in body if isinstance(node, ast.ClassDef) and node.name == "TensorBase")
    for node in body:
        if isinstance(node, ast.FunctionDef):
            spec = node.args
            parameters = [*spec.args, *spec.kwonlyargs, *filter(None, [spec.vararg])]
            found[node.name] |= {parameter.arg for parameter in parameters} | ({"**"} if spec.kwarg else set())
    return found


def native_keywords(name: str, stub: set[str]) -> list[str] | None:
    operator = getattr(torch.ops.aten, name, None)
    if not stub or "**" in stub or not hasattr(operator, "overloads"):
        return None
    schemas = [getattr(operator, overload)._schema for overload in operator.overloads()]
    found = stub | {argument.name for schema in schemas for argument in schema.arguments}
    found |= {"input"} if "self" in found else set()
    found |= {spelling for known in found for spelling in NUMPY_SPELLINGS.get(known, ())}
    found |= {"tensor"} if name == "to" else set()  # only the argument parser knows it
    return sorted(found)


def python_keywords(member: Any) -> list[str] | None:
    function = member.__init__ if inspect.isclass(member) else member
    if inspect.isclass(member) and issubclass(member, torch.nn.RNNBase) and member is not torch.nn.RNNBase:
        inherited = set(python_keywords(torch.nn.RNNBase) or ()) - {"mode"}
        return sorted(inherited | ({"nonlinearity"} if member is torch.nn.RNN else set()))
    if not inspect.isfunction(function) or (inspect.isclass(member) and member.__new__ is not object.__new__):
        return None
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    named = (parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL)
    return [parameter.name for parameter in named if parameter.name != "self"]


def arity(member: Any) -> list[Any]:
    is_class = inspect.isclass(member)
    parameters = list(inspect.signature(member.__init__ if is_class else member).parameters.values())[is_class:]
    positional = [parameter for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    is_open = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    required = [parameter.name for parameter in positional if parameter.default is parameter.empty]
    return [required, None if is_open else len(positional)]


def main() -> None:
    warnings.simplefilter("ignore")
    spaces: dict[str, Any] = {}
    for name in MODULES:
        full = f"torch.{name}".rstrip(".")
        spaces[full] = importlib.import_module(full)
    for name in CLASSES:
        module, _, cls = f"torch.{name}".rpartition(".")
        spaces[f"{module}.{cls}"] = getattr(spaces[module], cls)
    listed = {space: attributes(owner) for space, owner in spaces.items()}
    keywords, arities = dict(DECLARED_ELSEWHERE), {}
    for space, owner in spaces.items():
        stubs = stubbed(space) if space in STUBS else {}
        for name in listed[space] if not space.endswith("Parallel") else ():
            member = inspect.getattr_static(owner, name, None)
            is_native = inspect.isbuiltin(member) or inspect.ismethoddescriptor(member)
            found = native_keywords(name, stubs.get(name, set())) if is_native else python_keywords(member)
            if found is not None:
                keywords[f"{space}.{name}"] = found
            if found is not None and not is_native and space.startswith(COUNTED) and inspect.ismodule(owner):
                arities[f"{space}.{name}"] = arity(member)
    lines = [[space, "attributes", found] for space, found in listed.items()]
    for space in filter(lambda space: inspect.ismodule(spaces[space]), spaces):
        lines.append([space, "borrowed", [name for name in listed[space] if is_borrowed(spaces[space], name)]])
    lines += [[name, "keywords", keywords[name]] for name in sorted(keywords)]
    lines += [[name, "arity", arities[name]] for name in sorted(arities)]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    names.DATA.write_text(text, "utf-8", newline="\n")
    print(f"{len(listed)} namespaces, {sum(map(len, listed.values()))} names, {len(keywords)} signatures")


if __name__ == "__main__":
    main()
