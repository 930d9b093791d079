"""What rules ask about the code at and around a place."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.place import Place
from torchwise.project.assignments import assignment, last_assignment
from torchwise.project.bindings import dotted_name, local_names, names_written, walk
from torchwise.project.module import FunctionNode

TO_GPU = r"""\.(?:cuda\(|to\(\s*(?:device ?= ?)?["']cuda)['"]?\)"""
"""A pattern for a whole call that moves to the current GPU."""
TO_CPU = r"""\.(?:cpu\(|to\(\s*(?:device ?= ?)?["']cpu["'])"""
"""A pattern for a move to the CPU, without the closing parenthesis."""
_PROBE = re.compile(r"(?i)version|hasattr|getattr|torch_?(?:\d|major|minor|[gl][te]e?_?\d)|TYPE_CHECKING")
_PROBED_ERRORS = re.compile(r"(?:Attribute|Import|ModuleNotFound|Name|Type)Error|Exception")


def last_name(call: Place) -> str:
    function = getattr(call.node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def receiver_of(call: Place) -> Place | None:
    node = call.node
    return call.to(node.func.value) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def receiver_text(call: Place) -> str | None:
    function = getattr(call.node, "func", None)
    return dotted_name(function.value) if isinstance(function, ast.Attribute) else None


def argument(call: Place, position: int | None, name: str) -> Place | None:
    node = call.node
    if not isinstance(node, ast.Call):
        return None
    if position is not None and position < len(node.args):
        is_certain = not any(isinstance(earlier, ast.Starred) for earlier in node.args[: position + 1])
        return call.to(node.args[position]) if is_certain else None
    return next((call.to(keyword.value) for keyword in node.keywords if keyword.arg == name), None)


def keyword(call: Place, name: str) -> Place | None:
    return next((call.to(node) for node in getattr(call.node, "keywords", ()) if node.arg == name), None)


def goes_to_load_state_dict(at: Place) -> bool:
    """Whether an expression, or an item of it, is what `load_state_dict` copies from."""
    outer = at.parent
    while outer is not None and isinstance(outer.node, ast.Subscript):
        outer = outer.parent
    if outer is None or not isinstance(outer.node, ast.Call):
        return False
    is_assigned = any(keyword.arg in ("assign", None) for keyword in outer.node.keywords)
    return getattr(outer.node.func, "attr", "") == "load_state_dict" and not is_assigned


def ancestors(place: Place) -> Iterator[Place]:
    """The nodes around a place, innermost first, up to but without its function or class."""
    outer = place.parent
    while outer is not None and not isinstance(outer.node, FunctionNode | ast.ClassDef):
        yield outer
        outer = outer.parent


def is_in_loop(place: Place) -> bool:
    return any(isinstance(outer.node, ast.For | ast.While) for outer in ancestors(place))


def tests_around(place: Place) -> list[Place]:
    """The conditions that decide whether a place is reached."""
    tests = []
    for outer in ancestors(place):
        if isinstance(outer.node, ast.If | ast.IfExp | ast.While):
            tests.append(outer.to(outer.node.test))
        elif isinstance(outer.node, ast.BoolOp):
            tests.append(outer.to(outer.node.values[0]))
        else:
            tests += (outer.to(test) for loop in getattr(outer.node, "generators", ()) for test in loop.ifs)
    return tests


def alternatives(place: Place) -> Iterator[tuple[Place, str]]:
    """For each `if` that a place is in a branch of: its test, and the code of the other branch."""
    inner = place.node
    for outer in ancestors(place):
        node = outer.node
        if isinstance(node, ast.If | ast.IfExp) and inner is not node.test:
            then, otherwise = ([side] if isinstance(side, ast.expr) else side for side in (node.body, node.orelse))
            yield outer.to(node.test), "\n".join(map(ast.unparse, otherwise if inner in then else then))
        inner = node


def conditions_around(place: Place) -> list[str]:
    """The code of `tests_around`, and of what their variables were set to: `is_old = version < 2`, `if is_old:`."""
    return [part.code for test in tests_around(place) for part in spelled_out(test)]


def spelled_out(test: Place) -> list[Place]:
    """A test, and the values of the variables that it takes as true or false."""
    operands = _operands(test.node)
    values = (value_of(test.to(operand), was_read=operand is operands[0]) for operand in operands)
    return [test, *filter(None, values)]


def value_of(variable: Place, *, was_read: bool) -> Place | None:
    """What a variable was last assigned. Only a global that the run has read keeps a cached result up to date."""
    node = variable.node
    if not isinstance(node, ast.Name):
        return None
    function = function_around(variable)
    if function and node.id in local_names(function.node):
        store = last_assignment(function.node, node.id, node.lineno)
    else:
        writers = variable.file.bindings.slice(node.id) if was_read else []
        above = [writer for writer in writers if function or writer.lineno < node.lineno]
        store = assignment(above[-1]) if above else None
    return variable.to(store.value) if store else None


def written_as(place: Place) -> Place:
    """An expression that has just been evaluated, or what was assigned to it if it is a variable."""
    return value_of(place, was_read=True) or place


def handed_on(place: Place) -> Place:
    """Where a result is used: right there, or at the one mention of a variable that only holds it until then."""
    variable = place.assigned_to
    function = variable and function_around(variable)
    if variable is None or not isinstance(variable.node, ast.Name) or function is None:  # any code may read a global
        return place
    name = variable.node.id
    mentions = [node for node in walk(function.node) if isinstance(node, ast.Name) and node.id == name]
    use = next(later_uses(place, name), None) if len(mentions) == 2 else None
    return use if use and use.statement.node in place.block else place


def _operands(test: ast.AST) -> list[ast.AST]:
    if isinstance(test, ast.BoolOp):
        return [operand for value in test.values for operand in _operands(value)]
    return _operands(test.operand) if isinstance(test, ast.UnaryOp) else [test]


def is_tried(at: Place) -> bool:
    """Whether the code is ready for this to raise."""
    return any(isinstance(outer.node, ast.Try) and outer.node.handlers for outer in ancestors(at))


def is_probed(place: Place) -> bool:
    """Whether the code allows for a name being missing: it catches the error, or tests the version first."""
    for outer in ancestors(place):
        handlers = outer.node.handlers if isinstance(outer.node, ast.Try) else ()
        for handler in handlers:
            is_caught = handler.type is None or _PROBED_ERRORS.search(ast.unparse(handler.type))
            if is_caught and not isinstance(handler.body[-1], ast.Raise):
                return True
    return any(map(_PROBE.search, conditions_around(place)))


def function_around(place: Place) -> Place | None:
    outer = place.parent
    while outer is not None and not isinstance(outer.node, FunctionNode | ast.Lambda):
        outer = outer.parent
    return outer


def share_scope(first: Place, second: Place) -> bool:
    """Whether a name means the same in both places."""
    return first.file is second.file and function_around(first) == function_around(second)


def later_uses(at: Place, name: str) -> Iterator[Place]:
    """Each mention of a variable in the statements that follow in the same block, in order."""
    block = at.block
    for statement in block[block.index(at.statement.node) + 1 :] if at.statement.node in block else ():
        found = [node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id == name]
        found.sort(key=lambda node: (isinstance(node.ctx, ast.Store), node.lineno, node.col_offset))
        yield from map(at.to, found)


def is_bound_at(name: str, place: Place) -> bool:
    """Whether a variable surely has a value where an expression is."""
    function, statement = function_around(place), place.statement
    while True:
        outer = statement.parent
        blocks = (
            [place.file.tree.body] if outer is None else [getattr(outer.node, part, []) for part in ("body", "orelse")]
        )
        body = next((block for block in blocks if isinstance(block, list) and statement.node in block), [])
        earlier = filter(None, (assignment(node) for node in body if node.lineno < statement.span.line))
        if any(name in _names_in(target) for store in earlier for target in store.targets):
            return True
        if outer is None or (function is not None and outer.node is function.node):
            break
        if isinstance(outer.node, ast.For) and name in _names_in(outer.node.target):
            return True
        statement = outer
    if function is None or not isinstance(function.node, FunctionNode):
        return False
    if any(isinstance(node, ast.arg) and node.arg == name for node in ast.walk(function.node.args)):
        return True
    is_global = any(map(assignment, place.file.bindings.slice(name)))
    return is_global and not any(name in names_written(node) for node in function.node.body)


def _names_in(target: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def spelling(place: Place, module: str) -> str | None:
    """How the file's top level spells `torch`, `torch.nn` or `copy`."""
    package, _, last = module.rpartition(".")
    for node in place.file.tree.body:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            full = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            if full == module or (isinstance(node, ast.Import) and not alias.asname and full.startswith(f"{module}.")):
                return alias.asname or (alias.name if full == module else module)
    outer = spelling(place, package) if package else None
    return outer and f"{outer}.{last}"
