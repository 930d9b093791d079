"""The public callables of torch, and their Python signatures."""

from __future__ import annotations

import ast
import inspect
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.overrides import get_testing_overrides

METHODS, LAYERS = "torch.Tensor", "torch.nn"
NAMESPACES: dict[str, Any] = {
    METHODS: torch.Tensor,
    "torch": torch,
    "torch.nn.functional": torch.nn.functional,
    "torch.linalg": torch.linalg,
    "torch.fft": torch.fft,
    "torch.special": torch.special,
    LAYERS: torch.nn,
}

# Abstract bases and holders of other modules, which have no computation of their own.
CONTAINERS = {
    *("Module", "Container", "Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"),
    *("DataParallel", "RNNBase", "RNNCellBase"),
}
# Python's spelling where it is not the schema's.
KEYWORDS = {"self": "input"}


@dataclass(frozen=True)
class Signature:
    params: tuple[str, ...]
    keywords: tuple[str, ...]
    required: frozenset[str]
    tensors: frozenset[str]
    defaults: dict[str, Any]
    variadic: bool = False
    plain: frozenset[str] = frozenset()
    """Parameters that are not meant to take a tensor. Without annotations, one can be in neither set."""


def split(name: str) -> tuple[str, str]:
    space, _, attribute = name.rpartition(".")
    return space, attribute


def resolve(name: str) -> Any:
    space, attribute = split(name)
    return getattr(NAMESPACES[space], attribute)


def is_layer(name: str) -> bool:
    return split(name)[0] == LAYERS


def attributes(space: str) -> list[str]:
    return sorted(name for name in dir(NAMESPACES[space]) if not name.startswith("_"))


def public(space: str) -> list[str]:
    """Every layer of `torch.nn`, every method of Tensor, or every function of a module that takes a tensor."""
    found = []
    for attribute in attributes(space):
        name = f"{space}.{attribute}"
        value = resolve(name)
        if space == LAYERS:
            wanted = inspect.isclass(value) and issubclass(value, torch.nn.Module) and attribute not in CONTAINERS
        else:
            wanted = inspect.isroutine(value) and (space == METHODS or _takes_tensor(name))
        if wanted:
            found.append(name)
    return found


def _takes_tensor(name: str) -> bool:
    if any(signature.tensors for signature in signatures(name)):
        return True
    function = resolve(name)
    if inspect.isfunction(function):
        return function in get_testing_overrides() and not split(name)[1].startswith("sym_")
    return name in ("torch.tensor", "torch.as_tensor", "torch.asarray")


@cache
def signatures(name: str) -> tuple[Signature, ...]:
    """A callable's overloads. For a layer, the one signature of `forward`."""
    space, attribute = split(name)
    value = resolve(name)
    if space == LAYERS:
        return (from_python(value.forward, drop_first=True),)
    if name == "torch.Tensor.to":
        # Its overloads differ only in the type of the argument.
        keywords = ("device", "dtype", "non_blocking", "copy", "memory_format")
        return (
            Signature(("input", "args"), keywords, frozenset({"input"}), frozenset({"input"}), {"copy": False}, True),
        )
    if name in ("torch.unique", "torch.unique_consecutive"):
        # They dispatch on their flags and hide their parameters, which are those of the methods.
        return signatures(f"{METHODS}.{attribute}")
    if inspect.isfunction(value):
        # The pooling functions dispatch on `return_indices` and hide their parameters.
        value = getattr(NAMESPACES[space], f"{attribute}_with_indices", value)
        return (from_python(value, method=space == METHODS),)
    return _from_schemas(value.__name__, space == METHODS) or _from_stubs(attribute, space == METHODS)


def from_python(function: Any, *, drop_first: bool = False, method: bool = False) -> Signature:
    found = list(inspect.signature(function).parameters.values())[drop_first:]
    found = [p for p in found if p.kind != p.VAR_KEYWORD and p.name != "out"]
    if method:
        found[0] = found[0].replace(name="input", annotation="Tensor")
    return Signature(
        params=tuple(p.name for p in found if p.kind != p.KEYWORD_ONLY),
        keywords=tuple(p.name for p in found if p.kind == p.KEYWORD_ONLY),
        required=frozenset(p.name for p in found if p.default is p.empty),
        tensors=frozenset(p.name for p in found if _names_tensor(str(p.annotation))),
        defaults={p.name: p.default for p in found if p.default is not p.empty},
        variadic=any(p.kind == p.VAR_POSITIONAL for p in found),
        plain=frozenset(p.name for p in found if _is_plain(p)),
    )


def _is_plain(parameter: inspect.Parameter) -> bool:
    annotation = str(parameter.annotation)
    if _names_tensor(annotation):
        return False
    return isinstance(parameter.default, (int, float, str)) or bool(re.search(r"\b(int|float|bool|str)\b", annotation))


def _names_tensor(annotation: str) -> bool:
    return "Tensor" in annotation and "Callable" not in annotation


def _from_schemas(op: str, method: bool) -> tuple[Signature, ...]:
    found = []
    for schema in torch._C._jit_get_schemas_for_operator(f"aten::{op}"):
        overload = f"{schema.name}.{schema.overload_name}".rstrip(".")
        arguments = list(schema.arguments)
        if not torch._C._dispatch_has_kernel(overload) or any(a.is_out for a in arguments):
            continue
        if method:
            if not arguments:
                continue
            receiver = next((a for a in arguments if a.name == "self"), arguments[0])
            arguments = [receiver, *(a for a in arguments if a is not receiver)]
        named = {KEYWORDS.get(a.name, a.name): a for a in arguments}
        if method and "input" not in named:
            named = {"input" if i == 0 else n: a for i, (n, a) in enumerate(named.items())}
        positional = tuple(n for n, a in named.items() if not a.kwarg_only)
        found.append(
            Signature(
                params=positional,
                keywords=tuple(n for n, a in named.items() if a.kwarg_only),
                required=frozenset(n for n, a in named.items() if not a.has_default_value()),
                tensors=frozenset(n for n, a in named.items() if "Tensor" in str(a.type)),
                defaults={n: a.default_value for n, a in named.items() if a.has_default_value()},
                plain=frozenset(n for n, a in named.items() if "Tensor" not in str(a.type)),
            )
        )
    return tuple(found)


@cache
def _stubs(method: bool) -> list[ast.FunctionDef]:
    folder = Path(torch.__file__).parent / "_C"
    body = ast.parse((folder / ("__init__.pyi" if method else "_VariableFunctions.pyi")).read_text("utf-8")).body
    if method:
        body = next(node for node in body if isinstance(node, ast.ClassDef) and node.name == "TensorBase").body
    return [node for node in body if isinstance(node, ast.FunctionDef)]


def _from_stubs(attribute: str, method: bool) -> tuple[Signature, ...]:
    """Signatures of the bindings that are written by hand, and so have no schema."""
    found = []
    for node in _stubs(method):
        if node.name != attribute:
            continue
        spec = node.args
        positional = [*spec.posonlyargs, *spec.args]
        names = ["input" if method and not i else KEYWORDS.get(a.arg, a.arg) for i, a in enumerate(positional)]
        tensors = {
            a.arg for a in positional + spec.kwonlyargs if a.annotation and _names_tensor(ast.unparse(a.annotation))
        }
        found.append(
            Signature(
                params=(*names, *([spec.vararg.arg] if spec.vararg else [])),
                keywords=tuple(a.arg for a in spec.kwonlyargs if a.arg != "out"),
                required=frozenset(names[: len(names) - len(spec.defaults)]),
                tensors=frozenset(tensors - {"out"} | ({"input"} if method else set())),
                defaults={},
                variadic=spec.vararg is not None,
            )
        )
    if method and not found:
        found.append(Signature(("input",), (), frozenset({"input"}), frozenset({"input"}), {}))
    return tuple(found)
