"""The collectives of `torch.distributed` that take tensors, and the backend that serves them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.values import Unknown
from torchwise.library.registry import function
from torchwise.project.project import Project

_NAMES = (
    "all_gather", "all_gather_into_tensor", "all_reduce", "all_to_all_single", "broadcast", "gather", "irecv", "isend",
    "recv", "reduce", "reduce_scatter", "reduce_scatter_tensor", "scatter", "send",
)  # fmt: skip
COLLECTIVES = tuple(f"torch.distributed.{name}" for name in _NAMES)

_START = "init_process_group"
_NCCL = r"""(?:["'](?:cuda:)?(?:nccl|NCCL)["']|[\w.]*Backend\.NCCL\b)"""
_SERVES_CPU = r"""(?i)["':](?:gloo|mpi|ucc)["',]|Backend\.(?:GLOO|MPI|UCC)"""

function(*COLLECTIVES)(lambda it, call: Unknown())  # they fill the tensors of a list, and leave the list as it is


def has_only_nccl(project: Project) -> bool:
    """The group is seldom started by the code that uses it, so this goes by the whole project."""
    matching = project.index.files_matching
    if matching(_SERVES_CPU):
        return False
    if matching(rf"(?:backend|default)\s*=\s*{_NCCL}"):
        return True
    for backend in _backends(project):
        name = re.findall(r"(\w+)\W*$", backend)  # of a variable, an attribute or a key
        if re.search(_NCCL, backend) or (name and matching(rf"""\b{name[0]}["']?(?: *: *\w+)? *[=:] *{_NCCL}""")):
            return True
    return False


def _backends(project: Project) -> Iterator[str]:
    """The text of each backend that a group is started with."""
    for path in project.index.files_naming(_START):
        file = project.readable_module(path)
        nodes = list(ast.walk(file.tree)) if file else []
        names = {_START, *(node.asname for node in nodes if isinstance(node, ast.alias) and node.name == _START)}
        for node in nodes:
            if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in names:
                yield from map(ast.unparse, node.args[:1] or [kw.value for kw in node.keywords if kw.arg == "backend"])
