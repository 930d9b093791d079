"""What running a cell may read, bind and change, judged from its syntax."""

from __future__ import annotations

import ast
import builtins
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

FILES = "<files>"
"""A name that stands for the file system."""

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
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
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _opaque(text: str) -> Effects:
    """A cell that does not parse here may be broken, or in a newer Python. It may do anything to what it names."""
    code = re.sub(r"#.*", "", text)
    names = set(re.findall(r"[^\W\d]\w*", code))
    return Effects(names, names, names, changes=names, called=names, global_effect=bool(_SETS_UP.search(code)))


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run when `node` does, which leaves out the bodies of functions."""
    queue = [node]
    while queue:
        yield (node := queue.pop())
        body = node.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else []
        queue += [child for child in ast.iter_child_nodes(node) if not any(child is part for part in body)]


def _bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    name = node.arg if isinstance(node, ast.arg) else getattr(node, "name", None) or getattr(node, "rest", None)
    return {name} if isinstance(name, str) else set()


def _free(root: ast.AST) -> set[str]:
    """The names that `root` takes from the scope around it."""
    names: set[str] = set()
    queue = [root]
    while queue:
        node = queue.pop()
        if isinstance(node, _FUNCTIONS + _COMPREHENSIONS):
            inner = set().union(*map(_free, ast.iter_child_nodes(node)))
            names |= inner - _locals(node)
            outside = [node.generators[0].iter] if isinstance(node, _COMPREHENSIONS) else [node.args]
            queue += outside
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
            queue += ast.iter_child_nodes(node)
    return names


def _locals(scope: ast.AST) -> set[str]:
    if isinstance(scope, _COMPREHENSIONS):
        return {name for part in scope.generators for node in ast.walk(part.target) for name in _bound_by(node)}
    assert isinstance(scope, _FUNCTIONS)
    names = {node.arg for node in ast.iter_child_nodes(scope.args) if isinstance(node, ast.arg)}
    for statement in scope.body if isinstance(scope.body, list) else []:
        names |= _binds(statement)
    return names - _globals(scope)


def _binds(root: ast.AST) -> set[str]:
    names = _bound_by(root)
    if not isinstance(root, (*_FUNCTIONS, ast.ClassDef, ast.comprehension)):
        names = names.union(*map(_binds, ast.iter_child_nodes(root)))
    return names


def _globals(root: ast.AST) -> set[str]:
    return {name for node in ast.walk(root) if isinstance(node, ast.Global) for name in node.names}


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
        self._bound = {name for tree in trees for node in ast.walk(tree) for name in _bound_by(node)}
        for node in (node for tree in trees for node in ast.walk(tree)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    name = _bound_by(alias).pop()
                    self._imports[name] = prefix + (alias.name if alias.asname else name)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._definitions[node.name].append(node)

    def effects(self, tree: ast.Module) -> Effects:
        effects = Effects()
        for statement in tree.body:
            self._names(statement, effects)
            self._actions(list(_executed(statement)), effects, set())
        return effects

    def _names(self, statement: ast.stmt, effects: Effects) -> None:
        free, bound = _free(statement), _binds(statement)
        inner = bound if isinstance(statement, ast.For | ast.With) else set()
        effects.reads |= free - effects.kills - _bound_first(statement, inner)
        effects.binds |= bound
        if isinstance(statement, ast.Assign | ast.FunctionDef | ast.ClassDef | ast.ImportFrom):
            effects.kills |= bound
        for node in _executed(statement):
            if isinstance(node, _FUNCTIONS):
                effects.late_reads |= _free(node) | _globals(node)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                effects.holds[node.name] |= _free(node) | _globals(node)
                effects.constants.add(node.name)
                decorators = {_path(decorator)[0] for decorator in node.decorator_list}
                effects.changes |= decorators  # it may enter the function in a registry
                for decorator in decorators - set(self._imports):
                    effects.holds[decorator].add(node.name)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                effects.constants |= _binds(node)
                effects.global_effect |= any(self._imported_for_effect(node, alias) for alias in node.names)
            elif isinstance(node, ast.Assign) and self._is_constant(node.value):
                effects.constants |= _binds(node)
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr | ast.For | ast.withitem):
                header = ast.Tuple([node.target, node.iter]) if isinstance(node, ast.For) else node
                effects.variables |= _binds(header)
                for name in _binds(header):
                    effects.holds[name] |= _free(header)

    def _imported_for_effect(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> bool:
        package = (alias.name if isinstance(node, ast.Import) else node.module or "").partition(".")[0]
        unused = self._used.isdisjoint(_bound_by(alias)) and not _is_familiar(package)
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
                for name in (_free(node) | set(_path(node.func))) & set(self._definitions) - entered:
                    entered.add(name)
                    for definition in self._definitions[name]:
                        effects.binds |= _globals(definition)
                        effects.variables |= _globals(definition)
                        self._actions(list(ast.walk(definition)), effects, entered, inside=True)
            if inside:
                continue
            effects.changes |= changed
            if isinstance(node, ast.Call):
                effects.called |= _free(node)
                receiver = _path(node.func)[0]
                if changed and isinstance(node.func, ast.Attribute) and receiver not in self._imports:
                    effects.holds[receiver] |= _free(node)
            elif isinstance(node, ast.Assign):
                for target in node.targets:
                    effects.holds[_path(target)[0]] |= set() if isinstance(target, ast.Name) else _free(node.value)

    def _call(self, call: ast.Call, discarded: bool, effects: Effects) -> set[str]:
        """Note what the call does to the process and to files, and return the names that it may change."""
        path = _path(call.func)
        full = self._full_name(path) or ""
        package, last = full.partition(".")[0], (full or path[-1]).rpartition(".")[2]
        names = _free(call)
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


def _bound_first(statement: ast.stmt, candidates: set[str]) -> set[str]:
    """The names that a `for` or a `with` binds before it reads them."""
    if not isinstance(statement, ast.For | ast.With):
        return set()
    header = [statement.iter] if isinstance(statement, ast.For) else list(statement.items)
    read = set().union(*map(_free, header))
    bound = _binds(statement.target) if isinstance(statement, ast.For) else set().union(*map(_binds, header))
    for part in statement.body:
        read |= _free(part) - bound - _bound_first(part, candidates)
        bound |= _binds(part) if isinstance(part, ast.Assign) else set()
    read = read.union(*map(_free, getattr(statement, "orelse", [])))
    return candidates - read
