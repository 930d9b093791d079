"""Fixes that take an in-place write off its tensor."""

from __future__ import annotations

import ast

from torchwise.engine.classes import Instance
from torchwise.engine.heap import learned
from torchwise.library import table
from torchwise.library.facts.memory import Write
from torchwise.library.nn.layers import BUILT
from torchwise.rules import edits
from torchwise.rules.finding import Fix


def out_of_place(write: Write) -> Fix | None:
    if write.how == "inplace" and isinstance(write.layer, Instance):
        return _turn_flag_off(write.layer)
    changes = edits.out_of_place(write.at) if _has_other_form(write) else None
    return edits.fix("Use the out-of-place form", changes, safe=False) or _clone_first(write)


def _turn_flag_off(layer: Instance) -> Fix | None:
    built, options = learned(layer, BUILT), list(table.layer_options(layer.cls.natives[0]) or ())
    flag = edits.argument(built.at, options.index("inplace"), "inplace") if built and "inplace" in options else None
    return edits.fix("Turn `inplace` off", edits.replace(flag, "False") if flag else None, safe=False)


def _has_other_form(write: Write) -> bool:
    if write.how != "method" or not isinstance(write.at.node, ast.Call):
        return write.how in ("augmented", "inplace")
    return bool(table.rows(f"torch.Tensor.{getattr(write.at.node.func, 'attr', '')[:-1]}"))


def _clone_first(write: Write) -> Fix | None:
    if write.how not in ("item", "augmented", "method") or write.target is None:
        return None
    target = write.target.node
    name = getattr(target.value if isinstance(target, ast.Subscript) else target, "id", None)
    changes = edits.insert_before(write.at.statement, f"{name} = {name}.clone()") if name else None
    return edits.fix(f"Clone `{name}` before the write", changes, safe=False)
