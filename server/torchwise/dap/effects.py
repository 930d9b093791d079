"""What running a cell may read, bind and change, judged from its syntax."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field

from torchwise.dap.scoping import FUNCTIONS, bound_by, bound_first, bound_names, declared_global, executed, free_names
from torchwise.source.statements import parse_python

FILES = "<files>"
"""A name that stands for the file system."""

_DISPLAY = {"matplotlib", "seaborn", "plotly", "IPython", "pprint", "logging", "time"}
_NUMERIC = {"torch", "numpy", "math"}
_FAMILIAR = {*_DISPLAY, *_NUMERIC, "torchvision", "torchaudio", "pandas", "scipy", "sklearn", "einops", "PIL", "tqdm"}
_SETS_UP = re.compile(r"seed|(^|\.)_?(set|init|register|use|enable|disable|config|chdir|putenv)(?!\.)|environ\.(?!get)")
_WRITES = re.compile(r"save|dump|write|^to_(csv|json|parquet|pickle)|mkdir|makedirs|copy(file|tree)|extract|download")
_READS = re.compile(r"load|open|read|glob|listdir|scandir|walk|exists|is_?(file|dir)|Folder|Dataset|pretrained")
_LOOKS = {"print", "display", "len", "repr", "str", "type", "isinstance", "int", "float", "bool", "range", "format"}
_LOOKING_METHODS = {
    *("size", "dim", "numel", "item", "tolist", "mean", "sum", "std", "min", "max", "argmax", "norm", "abs"),
    *("head", "describe", "keys", "values", "items", "format", "parameters", "named_parameters", "state_dict"),
}
_REFLECTS = {"exec", "eval", "globals", "locals", "vars", "get_ipython", "__import__"}


@dataclass
class Effects:
    reads: set[str] = field(default_factory=set)
    """Names whose value from before the cell may be used."""
    late_reads: set[str] = field(default_factory=set)
    """Globals of the functions that the cell defines."""
    binds: set[str] = field(default_factory=set)
    kills: set[str] = field(default_factory=set)
    """Names bound on every path."""
    changes: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    """Names that take part in a call."""
    holds: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each name, the names whose objects it may now contain or be."""
    constants: set[str] = field(default_factory=set)
    """Bound to something that calls do not change: a number, a device, a module, a function or a class."""
    variables: set[str] = field(default_factory=set)
    global_effect: bool = False
    reads_anything: bool = False


def effects_of(cells: list[str]) -> list[Effects]:
    trees = [_parse(text) for text in cells]
    program = _Program([tree for tree in trees if tree is not None])
    found = []
    for text, tree in zip(cells, trees, strict=True):
        try:
            found.append(_opaque(text) if tree is None else program.effects(tree))
        except RecursionError:
            found.append(_opaque(text))
    return found


def defined_around(text: str, line: int) -> set[str]:
    """The functions and classes of a cell that have `line` in their body."""
    return {
        node.name
        for node in ast.walk(_parse(text) or ast.Pass())
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        and node.lineno <= line <= (node.end_lineno or 0)
    }


def _parse(text: str) -> ast.Module | None:
    try:
        return parse_python(text)
    except SyntaxError:
        return None


def _opaque(text: str) -> Effects:
    """A cell that does not parse here may be broken, or in a newer Python. It may do anything to what it names."""
    code = re.sub(r"#.*", "", text)
    names = set(re.findall(r"[^\W\d]\w*", code))
    return Effects(names, names, names, changes=names, called=names, global_effect=bool(_SETS_UP.search(code)))


def _path(node: ast.AST) -> list[str]:
    """`a.b(c).d[0]` gives a, b, d. The first part is empty unless the chain starts at a name."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        parts[:0] = [node.attr] if isinstance(node, ast.Attribute) else []
        node = node.func if isinstance(node, ast.Call) else node.value
    return [node.id if isinstance(node, ast.Name) else "", *parts]


class _Program:
    def __init__(self, trees: list[ast.Module]) -> None:
        self._imports: dict[str, str] = {}
        self._definitions: dict[str, list[ast.AST]] = defaultdict(list)
        self._used = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self._bound = {name for tree in trees for node in ast.walk(tree) for name in bound_by(node)}
        for node in (node for tree in trees for node in ast.walk(tree)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    name = bound_by(alias).pop()
                    self._imports[name] = prefix + (alias.name if alias.asname else name)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._definitions[node.name].append(node)

    def effects(self, tree: ast.Module) -> Effects:
        effects = Effects()
        for statement in tree.body:
            self._names(statement, effects)
            self._actions(list(executed(statement)), effects, set())
        return effects

    def _names(self, statement: ast.stmt, effects: Effects) -> None:
        free, bound = free_names(statement), bound_names(statement)
        inner = bound if isinstance(statement, ast.For | ast.With) else set()
        effects.reads |= free - effects.kills - bound_first(statement, inner)
        effects.binds |= bound
        if isinstance(statement, ast.Assign | ast.FunctionDef | ast.ClassDef | ast.ImportFrom):
            effects.kills |= bound
        for node in executed(statement):
            if isinstance(node, FUNCTIONS):
                effects.late_reads |= free_names(node) | declared_global(node)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                effects.holds[node.name] |= free_names(node) | declared_global(node)
                effects.constants.add(node.name)
                decorators = {_path(decorator)[0] for decorator in node.decorator_list}
                effects.changes |= decorators  # it may enter the function in a registry
                for decorator in decorators - set(self._imports):
                    effects.holds[decorator].add(node.name)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                effects.constants |= bound_names(node)
                effects.global_effect |= any(self._imported_for_effect(node, alias) for alias in node.names)
            elif isinstance(node, ast.Assign) and self._is_constant(node.value):
                effects.constants |= bound_names(node)
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr | ast.For | ast.withitem):
                header = ast.Tuple([node.target, node.iter]) if isinstance(node, ast.For) else node
                effects.variables |= bound_names(header)
                for name in bound_names(header):
                    effects.holds[name] |= free_names(header)

    def _imported_for_effect(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> bool:
        package = (alias.name if isinstance(node, ast.Import) else node.module or "").partition(".")[0]
        unused = self._used.isdisjoint(bound_by(alias)) and not _is_familiar(package)
        return alias.name == "*" or package == "__future__" or unused

    def _is_constant(self, value: ast.expr) -> bool:
        if isinstance(value, ast.IfExp):
            return self._is_constant(value.body) and self._is_constant(value.orelse)
        if isinstance(value, ast.Call):
            return self._full_name(_path(value.func)) == "torch.device"
        parts = (ast.Constant, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)
        return all(isinstance(node, parts) for node in ast.walk(value))

    def _full_name(self, path: list[str]) -> str | None:
        return ".".join([self._imports[path[0]], *path[1:]]) if path[0] in self._imports else None

    def _actions(self, nodes: list[ast.AST], effects: Effects, entered: set[str], inside: bool = False) -> None:
        """`inside` a function, only what reaches beyond names counts: its caller already changes all it holds."""
        discarded = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            changed: set[str] = set()
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
                path = _path(node)
                module = (self._full_name(path) or "").partition(".")[0]
                effects.global_effect |= not path[0] or (bool(module) and module not in _DISPLAY)
                changed = {path[0]}
                if path[0] in self._definitions:
                    effects.variables.add(path[0])
            elif isinstance(node, ast.AugAssign):
                changed = {_path(node.target)[0]}
            elif isinstance(node, ast.Call):
                changed = self._call(node, id(node) in discarded, effects)
                for name in (free_names(node) | set(_path(node.func))) & set(self._definitions) - entered:
                    entered.add(name)
                    for definition in self._definitions[name]:
                        effects.binds |= declared_global(definition)
                        effects.variables |= declared_global(definition)
                        self._actions(list(ast.walk(definition)), effects, entered, inside=True)
            if inside:
                continue
            effects.changes |= changed
            if isinstance(node, ast.Call):
                effects.called |= free_names(node)
                receiver = _path(node.func)[0]
                if changed and isinstance(node.func, ast.Attribute) and receiver not in self._imports:
                    effects.holds[receiver] |= free_names(node)
            elif isinstance(node, ast.Assign):
                for target in node.targets:
                    effects.holds[_path(target)[0]] |= set() if isinstance(target, ast.Name) else free_names(node.value)

    def _call(self, call: ast.Call, discarded: bool, effects: Effects) -> set[str]:
        """Note what the call does to the process and to files, and return the names that it may change."""
        path = _path(call.func)
        full = self._full_name(path) or ""
        package, last = full.partition(".")[0], (full or path[-1]).rpartition(".")[2]
        names = free_names(call)
        if len(path) == 1 and last in _REFLECTS:
            effects.global_effect = effects.reads_anything = True
        writes = bool(_WRITES.search(last)) or (last == "open" and any(map(_is_writing_mode, ast.walk(call))))
        if writes and package not in _DISPLAY:
            effects.changes.add(FILES)
        from_star_import = path[0] not in self._bound and path[0] and not hasattr(builtins, path[0])
        if (package and not _is_familiar(package)) or from_star_import:
            effects.global_effect = True
            effects.reads.add(FILES)
        elif _READS.search(last) or "datasets" in full:
            effects.reads.add(FILES)
        if package in _DISPLAY or (len(path) == 1 and last in _LOOKS):
            return set()
        if not package:
            return set() if len(path) > 1 and last in _LOOKING_METHODS else names
        in_place = last.endswith("_") or any(keyword.arg in ("out", "inplace") for keyword in call.keywords)
        if _SETS_UP.search(full):
            effects.global_effect = True
        elif package in _NUMERIC and not in_place and ".utils." not in full and "Parallel" not in full:
            only_looks = writes or not discarded or last[:1].isupper() or full.count(".") == 1 or ".cuda." in full
            return set() if only_looks and "autograd" not in full else names
        elif discarded and not writes and not in_place and package not in _NUMERIC:
            effects.global_effect = True  # such as `sys.path.append(...)`
        return names


def _is_familiar(package: str) -> bool:
    return package in _FAMILIAR or package in sys.stdlib_module_names


def _is_writing_mode(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and bool(re.fullmatch(r"[wax][bt+]*|r[bt]?\+b?", str(node.value)))
