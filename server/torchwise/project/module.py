"""A parsed file, cut into the units that cached results depend on."""

from __future__ import annotations

import ast
import hashlib
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torchwise.project.bindings import Bindings, children, dotted_name, names_written, own_nodes, stored_attributes
from torchwise.source.document import Document
from torchwise.source.parsing import Parsed, parse
from torchwise.source.span import Span

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
_LIBRARIES = ("torch", "torchvision", "numpy", "copy")
_USUAL_ALIASES = {"F": "torch.nn.functional"}


@dataclass(frozen=True)
class Unit:
    """A function, a method, a class header or another top-level statement."""

    key: Hashable
    """Names the unit across edits that move it."""
    line: int
    end_line: int
    digest: int
    nodes: tuple[ast.stmt, ...]


def digest_of(value: object) -> int:
    """Of a text, or of tuples of texts and numbers. Unlike `hash`, it is the same in every process."""
    data = (value if isinstance(value, str) else repr(value)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "big")


def first_line(node: ast.stmt) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return min([node.lineno, *(decorator.lineno for decorator in decorators)])


class ModuleFile:
    def __init__(self, document: Document, earlier: ModuleFile | None = None) -> None:
        """An earlier version of the file only saves time."""
        self.document = document
        self.path: Path = document.path
        self._parsed: Parsed = parse(document, earlier._parsed if earlier else None)
        self.tree = self._parsed.tree
        self.problems = self._parsed.problems
        self._parents: dict[ast.AST, ast.AST] = {}
        self._walked: set[ast.AST] = set()
        self._code: dict[ast.AST, str] = {}
        self._members: dict[ast.AST, dict[str, list[ast.stmt]]] = {}
        self._generators: dict[ast.AST, bool] = {}
        self._stores: dict[ast.AST, frozenset[str]] = {}
        self._stores_by_text: dict[Hashable, frozenset[str]] = {}
        self._earlier_stores: dict[Hashable, frozenset[str]] = earlier._stores_by_text if earlier else {}

    @cached_property
    def bindings(self) -> Bindings:
        return Bindings(self.tree, self.document.text)

    @cached_property
    def _library_imports(self) -> list[tuple[str | None, str, str | None]]:
        imported = [
            (getattr(node, "module", None), alias.name, alias.asname)
            for node in self.tree.body
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        ]
        return [entry for entry in imported if (entry[0] or entry[1]).partition(".")[0] in _LIBRARIES]

    @cached_property
    def spellings(self) -> int:
        """A digest of the imports that decide how any unit, or a fix in it, spells the libraries that it calls."""
        return digest_of(self._library_imports)

    @cached_property
    def _aliases(self) -> dict[str, str]:
        imported = self._library_imports
        return _USUAL_ALIASES | {alias or name: f"{home}.{name}" if home else name for home, name, alias in imported}

    def full_name(self, node: ast.AST) -> str:
        """`torch.ones` for `th.ones`, by the imports alone. Empty if the node is no dotted name."""
        first, dot, rest = (dotted_name(node) or "").partition(".")
        return self._aliases.get(first, first) + dot + rest

    @cached_property
    def units(self) -> list[Unit]:
        seen: Counter[Hashable] = Counter()
        units: list[Unit] = []
        for name, node, line, end_line in self._pieces(self.tree.body, ""):
            nodes: tuple[ast.stmt, ...] = (node,)
            if units and line <= units[-1].end_line:  # `a; b`, or a class on one line
                shared = units.pop()
                line, nodes = shared.line, (*shared.nodes, node)
            digest = digest_of("".join(self.document.lines[line - 1 : end_line]))
            label = name or digest
            seen[label] += 1
            units.append(Unit((label, seen[label]), line, end_line, digest, nodes))
        return units or [Unit(("", 0), 1, 1, 0, ())]

    def _pieces(self, body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, ast.stmt, int, int]]:
        for node in body:
            line, end_line = first_line(node), node.end_lineno or node.lineno
            if isinstance(node, ast.ClassDef):
                yield prefix + node.name, node, line, max(node.lineno, first_line(node.body[0]) - 1)
                yield from self._pieces(node.body, f"{prefix}{node.name}.")
            else:
                yield (prefix + node.name if isinstance(node, FunctionNode) else ""), node, line, end_line

    @cached_property
    def by_key(self) -> dict[Hashable, Unit]:
        return {unit.key: unit for unit in self.units}

    @cached_property
    def _starts(self) -> list[int]:
        return [unit.line for unit in self.units]

    def unit_at(self, line: int) -> Unit:
        return self.units[max(bisect_right(self._starts, line) - 1, 0)]

    def statements_on(self, lines: range) -> list[ast.stmt]:
        """The top-level statements that reach into these lines."""
        body = self.tree.body
        first = bisect_left(body, lines.start, key=lambda node: node.end_lineno or node.lineno)
        return body[first : bisect_left(body, lines.stop, key=first_line)]

    def span(self, node: ast.AST) -> Span:
        line: int = getattr(node, "lineno", 1)
        end_line: int = getattr(node, "end_lineno", None) or line
        column = self.document.column(line, getattr(node, "col_offset", 0))
        return Span(
            self.path, line, column, end_line, self.document.column(end_line, getattr(node, "end_col_offset", 0))
        )

    def text(self, span: Span) -> str:
        lines = self.document.lines[span.line - 1 : span.end_line]
        if not lines:
            return ""
        lines[-1] = lines[-1][: span.end_column]
        lines[0] = lines[0][span.column :]
        return "".join(lines).replace("\r\n", "\n").replace("\r", "\n")

    def code(self, node: ast.AST) -> str:
        if node not in self._code:
            self._code[node] = ast.unparse(node)
        return self._code[node]

    def parent(self, node: ast.AST) -> ast.AST | None:
        """The node around this one, within its unit."""
        if node not in self._parents:
            for root in self.unit_at(getattr(node, "lineno", 1)).nodes:
                if root in self._walked:  # A unit's own statement has no parent, and is asked about often.
                    continue
                self._walked.add(root)
                pending: list[ast.AST] = [root]
                for outer in pending:
                    for inner in children(outer):
                        self._parents[inner] = outer
                        pending.append(inner)
        return self._parents.get(node)

    def stored_attributes(self, method: FunctionNode) -> frozenset[str]:
        if method not in self._stores:
            text = (method.col_offset, *self.document.lines[first_line(method) - 1 : method.end_lineno])
            known = self._earlier_stores.get(text)
            self._stores[method] = self._stores_by_text[text] = stored_attributes(method) if known is None else known
        return self._stores[method]

    def members(self, cls: ast.ClassDef) -> dict[str, list[ast.stmt]]:
        """The statements of a class body, by the name that they write."""
        if cls not in self._members:
            self._members[cls] = {}
            for statement in cls.body:
                for name in [statement.name] if isinstance(statement, FunctionNode) else names_written(statement):
                    self._members[cls].setdefault(name, []).append(statement)
        return self._members[cls]

    def is_generator(self, function: FunctionNode) -> bool:
        if function not in self._generators:
            mentions = any("yield" in line for line in self.document.lines[function.lineno - 1 : function.end_lineno])
            nodes = (node for statement in function.body for node in own_nodes(statement))
            self._generators[function] = mentions and any(isinstance(n, ast.Yield | ast.YieldFrom) for n in nodes)
        return self._generators[function]

    def decorators(self, function: FunctionNode) -> str:
        return "".join(self.document.lines[first_line(function) - 1 : function.lineno - 1])

    def outline(self, body: list[ast.stmt]) -> int:
        """A digest of a module or class body that leaves out what its functions do."""
        parts: list[Hashable] = []
        for node in body:
            unit = self.unit_at(node.lineno)
            if isinstance(node, FunctionNode):
                parts.append((unit.key, self.decorators(node)))
            else:
                parts.append((unit.key, unit.digest, self.outline(node.body) if isinstance(node, ast.ClassDef) else 0))
        return digest_of(parts)
