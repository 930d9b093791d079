"""Rewrites of a program that keep its meaning, as another author or a formatter would have spelt it."""

import ast
import itertools
import re

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ALIASES = {"torch": "tensors_", "np": "numeric", "F": "functional_", "nn": "layers_"}


def respelt(text, *respellings):
    tree = ast.parse(text)
    for respell in respellings:
        tree = ast.parse(ast.unparse(ast.fix_missing_locations(respell(tree))))
    return ast.unparse(tree) + "\n"


def _nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def _rewrite_statements(tree, rewrite):
    """`rewrite` gives the statements that replace one. In a class body, an annotation has a meaning of its own."""
    for node in list(ast.walk(tree)):
        for part in () if isinstance(node, ast.ClassDef) else ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, part, None), list):
                setattr(node, part, [new for old in block for new in rewrite(old)])
    return tree


def _store(name, value):
    return ast.Assign([ast.Name(name, ast.Store())], value)


def other_aliases(tree):
    imports = _nodes(tree, ast.alias)
    binds_torch = any(alias.name.startswith("torch.") and not alias.asname for alias in imports)
    aliases = {old: new for old, new in _ALIASES.items() if not (binds_torch and old == "torch")}
    for node in _nodes(tree, ast.Name):
        node.id = aliases.get(node.id, node.id)
    for alias in imports:
        alias.asname = aliases.get(alias.asname or alias.name, alias.asname)
    return tree


def annotations(tree):
    declared = {name for node in _nodes(tree, (ast.Global, ast.Nonlocal)) for name in node.names}

    def annotate(statement):
        match statement:
            case ast.Assign([ast.Name() | ast.Attribute() as target], value) if ast.unparse(target) not in declared:
                return [ast.AnnAssign(target, ast.Name("object"), value, simple=isinstance(target, ast.Name))]
        return [statement]

    return _rewrite_statements(tree, annotate)


def named_results(tree):
    def name(statement):
        if not isinstance(statement, ast.Return) or isinstance(statement.value, ast.Name | ast.Constant | None):
            return [statement]
        return [_store("outcome_", statement.value), ast.Return(ast.Name("outcome_"))]

    return _rewrite_statements(tree, name)


def named_tests(tree):
    def name(statement):
        if not isinstance(statement, ast.If) or re.fullmatch(r"\w+|__name__ .*", ast.unparse(statement.test)):
            return [statement]
        test, statement.test = statement.test, ast.Name(f"holds_{statement.lineno}")
        return [_store(statement.test.id, test), statement]

    return _rewrite_statements(tree, name)


def named_steps(tree):
    """Inside functions, the call before a method call or in a first argument gets a variable."""
    numbers = itertools.count()

    def name(statement):
        is_plain = isinstance(statement, ast.Assign | ast.Expr | ast.Return)
        step = ast.Name(f"step_{next(numbers)}")
        match statement.value if is_plain else None:
            case ast.Call(ast.Attribute(ast.Call() as inner) as method) if "super" not in ast.unparse(inner):
                method.value = step
            case ast.Call(function, [ast.Call() | ast.BinOp() as inner, *_] as given) if not _nodes(function, ast.Call):
                given[0] = step
            case _:
                return [statement]
        return [_store(step.id, inner), statement]

    for function in _nodes(tree, _FUNCTIONS):
        _rewrite_statements(function, name)
    return tree


def moves_by_name(tree):
    """`.to("cuda")` for `.cuda()`, and the same for the CPU."""
    for call in _nodes(tree, ast.Call):
        match call:
            case ast.Call(ast.Attribute(attr="cuda" | "cpu" as device) as method, [], []):
                method.attr, call.args = "to", [ast.Constant(device)]
    return tree


def docstrings(tree):
    for node in _nodes(tree, (*_FUNCTIONS, ast.ClassDef, ast.Module)):
        if not ast.get_docstring(node):
            node.body.insert(0, ast.Expr(ast.Constant("A summary.\n\nAnd more.\n")))
    return tree


def wrapped(text):
    """With the arguments of each call on a line of their own."""
    tree, lines = ast.parse(text), [line.encode() for line in text.splitlines()]
    formatted = {call for string in _nodes(tree, ast.JoinedStr) for call in _nodes(string, ast.Call)}
    breaks = set()
    for call in _nodes(tree, ast.Call):
        if (call.args or call.keywords) and call not in formatted:
            line = call.func.end_lineno - 1
            breaks.add((line, lines[line].index(b"(", call.func.end_col_offset) + 1))
            breaks.add((call.end_lineno - 1, call.end_col_offset - 1))
    for line, column in sorted(breaks, reverse=True):
        lines[line] = lines[line][:column] + b"\n            " + lines[line][column:]
    return b"\n".join(lines).decode() + "\n"
