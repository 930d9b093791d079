"""What the module and API rules ask about the code around a place."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.classes import Class, Instance
from torchwise.engine.functions import Frame
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.nn.members import MODULE
from torchwise.project import discovery, reads
from torchwise.project.module import FunctionNode
from torchwise.rules import edits
from torchwise.rules.finding import Edit

_PROBE = re.compile(r"(?i)version|hasattr|getattr|torch_?(?:\d|major|minor)|TYPE_CHECKING")
_PROBED_ERRORS = re.compile(r"(?:Attribute|Import|ModuleNotFound|Name|Type)Error|Exception")


def ancestors(place: Place) -> Iterator[Place]:
    """The nodes around a place, innermost first, up to but without its function or class."""
    outer = place.parent
    while outer is not None and not isinstance(outer.node, FunctionNode | ast.ClassDef):
        yield outer
        outer = outer.parent


def tests_around(place: Place) -> list[Place]:
    """The conditions that decide whether a place is reached."""
    tests = []
    for outer in ancestors(place):
        if isinstance(outer.node, ast.If | ast.IfExp | ast.While):
            tests.append(outer.to(outer.node.test))
        elif isinstance(outer.node, ast.BoolOp):
            tests.append(outer.to(outer.node.values[0]))
    return tests


def is_probed(place: Place) -> bool:
    """Whether the code allows for a name being missing: it catches the error, or tests the version first."""
    for outer in ancestors(place):
        handlers = outer.node.handlers if isinstance(outer.node, ast.Try) else ()
        for handler in handlers:
            is_caught = handler.type is None or _PROBED_ERRORS.search(ast.unparse(handler.type))
            if is_caught and not isinstance(handler.body[-1], ast.Raise):
                return True
    return any(_PROBE.search(test.text) for test in tests_around(place))


def block_of(statement: Place) -> list[ast.stmt]:
    """The statements that stand beside one, itself included."""
    outer = statement.parent
    if outer is None:
        blocks = [statement.file.tree.body]
    else:
        blocks = [getattr(outer.node, part, None) or [] for part in ("body", "orelse", "finalbody")]
    return next((block for block in blocks if isinstance(block, list) and statement.node in block), [])


def insert_after(statement: Place, indent: str, line: str) -> list[Edit]:
    """A new line below a statement, which keeps its trailing comment."""
    span = statement.span
    column = len(statement.file.document.line_text(span.end_line))
    return [Edit(span._replace(line=span.end_line, column=column, end_column=column), f"\n{indent}{line}")]


def is_users(place: Place) -> bool:
    """Design mistakes inside an installed package are not the user's to mend."""
    return not discovery.is_installed(place.file.path)


def mentions(it: Interpreter, near: Place, pattern: str) -> bool:
    """Whether the text of a place's file, or of any other in the project, matches."""
    return it.reads.ask(reads.file_matches, near.file.path, pattern) or it.reads.ask(reads.project_matches, pattern)


def as_module(value: Value | None) -> Instance | None:
    return value if isinstance(value, Instance) and value.is_a(MODULE) else None


def own_module(value: Value | None) -> Instance | None:
    """An instance of a module class that the user wrote."""
    module = as_module(value)
    return module if module is not None and isinstance(module.cls, Class) else None


def kind_of(module: Instance) -> str:
    return module.cls.name.rpartition(".")[2]


def method_name(frame: Frame) -> str:
    return getattr(frame.function.node, "name", "") if frame.function else ""


def running_module(frame: Frame) -> Instance | None:
    """The module whose method a frame runs."""
    function, module = frame.function, as_module(frame.receiver)
    return module if function is not None and module is not None and function.owner in module.cls.mro else None


def receiver_name(frame: Frame) -> str | None:
    """What a method calls `self`."""
    spec = frame.function.node.args if frame.function else None
    parameters = [*spec.posonlyargs, *spec.args] if spec else []
    return parameters[0].arg if parameters else None


def rename_method(method: Place, name: str) -> list[Edit]:
    """Rename a definition, and the calls of the same name inside it, such as the one through `super()`."""
    old, span = getattr(method.node, "name", ""), method.span
    column = method.file.document.line_text(span.line).index(old, span.column + len("def"))
    changes = [Edit(span._replace(column=column, end_line=span.line, end_column=column + len(old)), name)]
    inner = [node for node in ast.walk(method.node) if isinstance(node, ast.Attribute) and node.attr == old]
    return changes + [edit for node in inner for edit in edits.rename(method.to(node), name) or ()]
