"""Layers whose class we cannot read, as they reach a module in a plain container."""

from __future__ import annotations

import ast
import re

from torchwise.engine.events import Called
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED, Assignment, assignment
from torchwise.project.bindings import dotted_name
from torchwise.rules import syntax
from torchwise.rules.rule import Topic

_LAYER = re.compile(r"(?!torch\.)[\w.]+\.(?:nn|layers)\.(?:\w+\.)*[A-Z]\w*")
_OF_MODULES = re.compile(
    r"(?:Optional\[)?(?:typing\.)?([Ll]ist|[Tt]uple|[Dd]ict)\[(?:str, )?(?:\w+\.)*Module(?:, \.{3})?\]+(?: \| None)?"
)
_CONTAINERS = ast.List | ast.ListComp | ast.Dict | ast.DictComp


def may_build_layer(topic: Topic) -> bool:
    is_unseen = not topic.api and issubclass(topic.subject, Symbolic)
    return is_unseen or topic.api == "copy.deepcopy" or _LAYER.fullmatch(topic.api) is not None


def builds_layer(event: Called) -> bool:
    """A copy of a constructor's argument, or a class that is given sizes: that argument, or a library's layer."""
    if event.callee.api == "copy.deepcopy":
        return _is_argument(event.call.get(0))
    return bool(event.call.values()) and (bool(event.callee.api) or _is_argument(event.callee))


def _is_argument(value: Value | None) -> bool:
    return isinstance(value, Symbolic) and value.parent is None and isinstance(value.at.node, ast.arg)


def container_of(call: Place) -> str | None:
    """The attribute of `self` that directly gets the call's result as one of several items."""
    call = syntax.handed_on(call)
    around, statement = call.parent and call.parent.node, call.statement.node
    target = None
    match assignment(statement) or statement:
        case Assignment([ast.Subscript(holder)], value) if value is call.node:
            target = holder
        case Assignment([holder], value) if value is around and isinstance(value, _CONTAINERS):
            target = None if isinstance(value, ast.List) and len(value.elts) == 1 else holder
        case ast.Expr(ast.Call(ast.Attribute(holder, "append"), [value])) if value is call.node:
            target = holder
    owner, _, name = (target and dotted_name(target) or "").partition(".")
    return name if owner == "self" and name.isidentifier() else None


def calls_items(name: str) -> str:
    """A pattern for code that calls the items of that attribute."""
    return rf"self\.{name}\[[^][]*\]\(|for [\w, ]*?(\w+) in [^:]*self\.{name}\b[^:]*:(?:.*\n){{0,4}}.*\b\1\("


def passed_on(node: ast.expr | None) -> str | None:
    """The name in `layers` or `list(layers)`."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("list" | "tuple"), [ast.Name(name)]):
            return name
    return None


def container_kind(it: Interpreter, at: Place, constructor: ast.FunctionDef, name: str, attribute: str) -> str | None:
    spec = constructor.args
    if spec.vararg and spec.vararg.arg == name:
        called = rf"for (\w+) in \w+\.{re.escape(attribute)}:\s+(?:.*\n\s*){{0,2}}?(\w+){ASSIGNED} \1\(\s*\2"
        is_layers = "Module" in ast.unparse(spec.vararg.annotation or ast.Constant("")) or (
            not spec.vararg.annotation and it.reads.ask(reads.file_matches, at.file.path, called)
        )
        return "tuple" if is_layers else None
    annotation = next((given.annotation for given in (*spec.args, *spec.kwonlyargs) if given.arg == name), None)
    match = annotation and _OF_MODULES.fullmatch(ast.unparse(annotation))
    return match[1].lower() if match else None
