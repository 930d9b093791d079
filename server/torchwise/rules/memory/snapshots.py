"""The fix that the rules about snapshots share."""

from __future__ import annotations

import ast

from torchwise.engine.place import Place
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Edit, Fix


def deep_copy(at: Place) -> Fix | None:
    return edits.fix("Take a deep copy", _wrapped(at), safe=False)


def _wrapped(at: Place) -> list[Edit] | None:
    name = syntax.spelling(at, "copy.deepcopy")
    if name is not None:
        return edits.wrap(at, f"{name}(", ")")
    body = at.file.tree.body
    first = next(
        (
            node
            for node in body
            if isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", "") != "__future__"
        ),
        None,
    )
    imported = (
        statements.insert_before(at.to(first), "import copy") if first and not at.file.bindings.slice("copy") else None
    )
    return imported and [*imported, *edits.wrap(at, "copy.deepcopy(", ")")]
