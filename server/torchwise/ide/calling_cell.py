"""Writes a cell that calls a function or Module which the file never runs, so that a finding in it can be confirmed.

The arguments are a first guess, from annotations and from how the body uses each one.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from torchwise.source.document import Document
from torchwise.source.parsing import parse

_SIZE = 4
"""Every guessed size is the same, so that they fit each other."""
_BY_ANNOTATION = {"int": str(_SIZE), "float": "0.5", "bool": "True", "str": '"text"', "device": '"cuda"'}
_TAKES_SIZES = frozenset(
    {"range", "zeros", "ones", "empty", "rand", "randn", "eye", "arange", "randperm", "view", "reshape", "expand"}
    | {"repeat", "new_zeros", "new_ones", "size", "unsqueeze", "permute", "transpose"}
)
_Definition = ast.FunctionDef | ast.ClassDef


@dataclass(frozen=True)
class CallingCell:
    name: str
    text: str


def calling_cell(document: Document, line: int) -> CallingCell | None:
    tree = _tree(document)
    target = next((node for node in tree.body if node.lineno <= line <= (node.end_lineno or 0)), None)
    if not isinstance(target, _Definition) or target.name in _reached(tree):
        return None
    if isinstance(target, ast.FunctionDef):
        calls = [f"{target.name}({_arguments(target, {})})"]
    else:
        calls = _module_calls(target, line, tree)
    if not calls:
        return None
    imports = (alias for node in tree.body if isinstance(node, ast.Import) for alias in node.names)
    has_torch = any(alias.name.partition(".")[0] == "torch" and not alias.asname for alias in imports)
    head = [
        "# The arguments are a guess: adjust them, then confirm this cell.",
        *([] if has_torch else ["import torch"]),
    ]
    return CallingCell(target.name, "\n".join(head + calls))


@lru_cache(maxsize=1)
def _tree(document: Document) -> ast.Module:
    return parse(document).tree


def _reached(tree: ast.Module) -> set[str]:
    """The names that top-level code mentions, directly or through the definitions that it mentions."""
    definitions = {node.name: node for node in tree.body if isinstance(node, _Definition)}
    pending: list[ast.AST] = [node for node in tree.body if not isinstance(node, _Definition)]
    reached: set[str] = set()
    while pending:
        names = {node.id for node in ast.walk(pending.pop()) if isinstance(node, ast.Name)} - reached
        reached |= names
        pending += [definitions[name] for name in names if name in definitions]
    return reached


def _module_calls(target: ast.ClassDef, line: int, tree: ast.Module) -> list[str]:
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
    lineage = [target]
    for ancestor in lineage:
        bases = (classes.get(_last_name(base)) for base in ancestor.bases)
        lineage += [base for base in bases if base and base not in lineage]
    methods = {node.name: node for cls in reversed(lineage) for node in cls.body if isinstance(node, ast.FunctionDef)}
    is_module = any(_last_name(base).endswith("Module") for cls in lineage for base in cls.bases)
    flagged = next((node for node in methods.values() if node.lineno <= line <= (node.end_lineno or 0)), None)
    method = flagged if flagged and flagged.name != "__init__" else methods.get("forward")
    if method is None or not (is_module or "forward" in methods):
        return []
    init = methods.get("__init__")
    layers = {
        ast.unparse(node.targets[0]): node.value
        for node in (ast.walk(init) if init else ())
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
    }
    built = f"{target.name}({_arguments(init, {}, bound=True, sizes=True) if init else ''})"
    decorators = {_last_name(decorator) for decorator in method.decorator_list}
    arguments = _arguments(method, layers, bound="staticmethod" not in decorators)
    call = ("" if method.name == "forward" else f".{method.name}") + (
        "" if "property" in decorators else f"({arguments})"
    )
    return [f'trial_module = {built}.to("cuda")', f"trial_module{call}"]


def _arguments(
    function: ast.FunctionDef, layers: dict[str, ast.Call], *, bound: bool = False, sizes: bool = False
) -> str:
    """Values for the parameters that have no default. With `sizes`, one of unknown use is taken for a size."""
    spec = function.args
    positional = [*spec.posonlyargs, *spec.args]
    required = positional[bound : len(positional) - len(spec.defaults)]
    keywords = [param for param, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if default is None]
    values = [_value(param, function, layers, sizes) for param in required]
    return ", ".join(values + [f"{param.arg}={_value(param, function, layers, sizes)}" for param in keywords])


def _value(param: ast.arg, function: ast.FunctionDef, layers: dict[str, ast.Call], sizes: bool) -> str:
    annotation = _last_name(param.annotation)
    if annotation in _BY_ANNOTATION:
        return _BY_ANNOTATION[annotation]
    guess = next(_guesses(param.arg, function, layers), None)
    if guess and (annotation != "Tensor" or guess.startswith("torch.rand")):
        return guess
    return str(_SIZE) if sizes and annotation != "Tensor" else _tensor([_SIZE, _SIZE])


def _guesses(name: str, function: ast.FunctionDef, layers: dict[str, ast.Call]) -> Iterator[str]:
    def is_it(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == name

    nodes = (node for node in ast.walk(function) if isinstance(node, ast.Call | ast.Assign))
    for node in sorted(nodes, key=lambda node: (node.end_lineno or 0, node.end_col_offset or 0)):
        if isinstance(node, ast.Assign):
            if isinstance(node.targets[0], ast.Tuple) and ast.unparse(node.value) in (
                f"{name}.shape",
                f"{name}.size()",
            ):
                yield _tensor([_SIZE] * len(node.targets[0].elts))
            continue
        callee, given = _last_name(node.func), any(map(is_it, node.args))
        if is_it(node.func):
            yield "torch.nn.Identity()"
        elif (given and callee == "to") or any(word.arg == "device" and is_it(word.value) for word in node.keywords):
            yield '"cuda"'
        elif given and callee in _TAKES_SIZES:
            yield str(_SIZE)
        elif given and (layer := layers.get(ast.unparse(node.func))):
            yield _layer_input(layer)


def _layer_input(layer: ast.Call) -> str:
    while _last_name(layer.func) == "Sequential" and layer.args and isinstance(layer.args[0], ast.Call):
        layer = layer.args[0]
    kind, first = _last_name(layer.func), layer.args[0] if layer.args else None
    features = first.value if isinstance(first, ast.Constant) and type(first.value) is int else _SIZE
    if kind == "Embedding":
        return f'torch.randint({features}, ({_SIZE}, {_SIZE}), device="cuda")'
    if kind.endswith(("1d", "2d", "3d")):
        return _tensor([_SIZE, features, *[32] * int(kind[-2])])
    return _tensor([_SIZE, _SIZE, features] if kind in ("RNN", "LSTM", "GRU") else [_SIZE, features])


def _tensor(shape: list[int]) -> str:
    return f'torch.randn({", ".join(map(str, shape))}, device="cuda")'


def _last_name(node: ast.AST | None) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
