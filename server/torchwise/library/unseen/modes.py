"""A method that a module only reaches in one mode, such as `self.stage == "search"`, runs in that mode."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from operator import is_not
from pathlib import Path

from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, constant
from torchwise.library.nn.members import modules
from torchwise.project.assignments import last_assignment
from torchwise.project.bindings import dotted_name, walk
from torchwise.project.project import Project


def enter_mode(it: Interpreter, root: Instance, method: Place) -> None:
    """Whatever switched the mode is taken to have switched the layers that started in the same one."""
    initial = {name: constant(value) for name, value in root.attributes() if type(constant(value)) is str}
    called = getattr(method.node, "name", "forward")
    if not initial or called == "forward":
        return
    for name, mode in it.reads.ask(_modes_leading_to, method.file.path, called):
        for module in modules(root) if name in initial else ():
            if constant(module.fields.get(name)) == initial[name]:
                it.heap.write(module, name, Const(mode))


def _modes_leading_to(project: Project, path: Path, method: str) -> tuple[tuple[str, str], ...]:
    """The attributes and values that are tested for around every call of a method in its file."""
    file, name = project.readable_module(path), f"self.{method}"
    if file is None or f"{name}(" not in file.document.text:
        return ()
    lines = (number for number, line in enumerate(file.document.lines, 1) if f"{name}(" in line)
    roots = {root for number in lines for root in file.unit_at(number).nodes}
    calls = (node for root in roots for node in walk(root) if dotted_name(node) == name)
    modes = [set(_modes_around(Place(file, call))) for call in calls]
    return tuple(sorted(set.intersection(*modes))) if modes else ()


def _modes_around(at: Place) -> Iterator[tuple[str, str]]:
    for test in passed_tests(at):
        match test:
            case ast.Compare(ast.Attribute(ast.Name("self"), name), [ast.Eq()], [ast.Constant(str(mode))]):
                yield name, mode


def passed_tests(at: Place) -> Iterator[ast.expr]:
    """The tests that were true if a place is reached. One that is kept in a variable is given as it was written."""
    inner, unit = at.node, at.file.unit_at(getattr(at.node, "lineno", 1)).nodes[0]
    while (outer := at.file.parent(inner)) is not None:
        if isinstance(outer, ast.If) and inner in outer.body or isinstance(outer, ast.IfExp) and inner is outer.body:
            yield _written(unit, outer.test)
        inner = outer


def exit_tests(at: Place) -> Iterator[ast.expr]:
    """The tests that were false if a place is reached, as their branches return."""
    step, unit = at.statement, at.file.unit_at(getattr(at.node, "lineno", 1)).nodes[0]
    while isinstance(step.node, ast.stmt) and step.node is not unit and step.parent is not None:
        for above in takewhile(partial(is_not, step.node), step.block):
            if isinstance(above, ast.If) and isinstance(above.body[-1], ast.Return):
                yield _written(unit, above.test)
        step = step.parent


def _written(function: ast.AST, test: ast.expr) -> ast.expr:
    store = last_assignment(function, test.id, test.lineno) if isinstance(test, ast.Name) else None
    return store.value if store and store.value else test
