"""Names for symbolic sizes, taken from the user's own code."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from torchwise.engine.sizes import Poly, Size, Symbol
from torchwise.ide.facts.seen import BATCH, LEADING, UNNAMED, Dims, trimmed
from torchwise.library.facts.shape import Shape

MAX_NAME = 28


class _Binding(NamedTuple):
    time: int
    node: ast.AST
    size: Size | None


class Names:
    """What one call of a function, or the top level, calls its integers."""

    def __init__(self, outer: Sequence[Names] = ()) -> None:
        self.outer = outer
        """Where to look next: the constructor of the receiver, and the callers."""
        self._bindings: dict[str, list[_Binding]] = defaultdict(list)
        self._variables: dict[Size, list[str]] = {}
        self._expressions: dict[Size, ast.expr] = {}

    def bind(self, name: str, node: ast.AST, size: Size | None, time: int) -> None:
        self._bindings[name].append(_Binding(time, node, size))
        if isinstance(size, Poly):
            self._variables.setdefault(size, []).append(name)

    def spell(self, node: ast.expr, size: Size) -> None:
        self._expressions.setdefault(size, node)

    def dims(self, shape: Shape, time: int, subject: str) -> Dims | None:
        """`subject` is the variable that has the shape, which `x.size(0)` would not explain."""
        sizes = (str(size) if isinstance(size, int) else self._text(size, time, subject) for size in shape.dims)
        return trimmed((LEADING, *sizes)) if shape.rest else tuple(sizes)

    def _text(self, size: Poly, time: int, subject: str) -> str:
        is_compound = len(size.terms) > 1 or any(
            len(monomial) > 1 or factor != 1 for monomial, factor in size.terms.items()
        )
        if is_compound and (variable := self._variable(size, time)):
            return variable
        terms = []
        for monomial, factor in sorted(size.terms.items(), key=lambda term: (term[1] < 0, not term[0])):
            names = [self._symbol(symbol, time, subject) for symbol in monomial]
            if not all(names):
                return self._expression(size, subject) or UNNAMED
            is_alone = len(size.terms) == len(names) == factor == 1
            parts = sorted(name if is_alone or " " not in name else f"({name})" for name in names)
            product = "*".join(parts if abs(factor) == 1 and parts else [str(abs(factor)), *parts])
            terms.append(f"{'-' if factor < 0 else '+'} {product}")
        return " ".join(terms).removeprefix("+ ")

    def _symbol(self, symbol: Symbol, time: int, subject: str) -> str:
        """Only a loader's symbol is well named: the parts of an argument all bear that argument's name."""
        if (symbol.name, symbol.least) == (BATCH, 1):
            return BATCH
        size = Poly({(symbol,): 1})
        own = self._variable(size, time) or self._expression(size, subject)
        if own:
            return own
        for names in self.outer:
            name = names._variable(size, time) or names._expression(size, "")
            if name and not any(word in self._bindings for word in _words(name)):
                return name
        return ""

    def _variable(self, size: Size, time: int) -> str:
        """A variable that is assigned in several places counts only while it holds this size."""
        for name in self._variables.get(size, ()):
            bindings = self._bindings[name]
            latest = next((each for each in reversed(bindings) if each.time <= time), bindings[0])
            if name.strip("_") and (latest.size == size or not self.is_rebound(name)):
                return name
        return ""

    def is_rebound(self, name: str) -> bool:
        bindings = self._bindings.get(name, [])
        return any(binding.node is not bindings[0].node for binding in bindings)

    def _expression(self, size: Size, subject: str) -> str:
        node = self._expressions.get(size)
        if node is None or node.lineno != node.end_lineno or (node.end_col_offset or 0) - node.col_offset > MAX_NAME:
            return ""
        for inner in ast.walk(node):
            if isinstance(inner, ast.Name) and (inner.id == subject != "self" or self.is_rebound(inner.id)):
                return ""
            if isinstance(inner, ast.Call) and getattr(inner.func, "attr", getattr(inner.func, "id", "")) not in _PURE:
                return ""
        text = ast.unparse(node)
        return "" if "`" in text else text


_PURE = frozenset({"len", "size", "numel", "int", "min", "max"})
"""Calls that give the same number each time that they are written."""


@lru_cache(maxsize=256)
def _words(name: str) -> list[str]:
    """The variables in a name from another function, which must not mean something else in this one."""
    return [node.id for node in ast.walk(ast.parse(name)) if isinstance(node, ast.Name) and node.id != "self"]
