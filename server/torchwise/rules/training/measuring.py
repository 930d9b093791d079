"""Tells a loop that measures a training step from one that is meant to learn."""

from __future__ import annotations

import ast
import re

from torchwise.engine.place import Place
from torchwise.project.bindings import walk
from torchwise.rules import syntax
from torchwise.rules.training.timeline import Act

_MEASURES = re.compile(r"\b(?:time|perf_counter|default_timer|elapsed_time|(?:max_)?memory_\w+)\(")
_USES_MODEL = re.compile(r"\b(?:save|state_dict|eval|no_grad|inference_mode)\(|\breturn .*(?:model|net)")


def is_only_measured(step: Act, backward: Act) -> bool:
    """It repeats one batch, and then waits for the GPU, or takes a measurement and never looks at what was learnt."""
    loop = step.loops[-1] if step.turns else None
    if loop is None or not isinstance(loop.node, ast.For) or not isinstance(loop.node.target, ast.Name):
        return False
    names = {node.id for statement in loop.node.body for node in walk(statement) if isinstance(node, ast.Name)}
    if not loop.at.to(loop.node.iter).text.startswith("range(") or not names.isdisjoint({loop.node.target.id, "next"}):
        return False
    block = loop.at.block
    following = block[block.index(loop.node) + 1 :][:1] if block else []
    if any(loop.at.to(statement).text.endswith("synchronize()") for statement in following):
        return True
    function = syntax.function_around(loop.at)
    if function is None or not _MEASURES.search(function.code) or _USES_MODEL.search(function.code):
        return False
    return not _is_read(function, syntax.receiver_text(backward.at))


def _is_read(function: Place, loss: str | None) -> bool:
    """Whether the variable that holds the loss serves anything but `backward()`."""
    reads = (node for node in walk(function.node) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    return any(node.id == loss and getattr(function.file.parent(node), "attr", "") != "backward" for node in reads)
