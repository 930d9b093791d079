"""Runs a program on real torch, and holds what hovers say of each name against the value that it had there."""

import ast
import re
import sys
import warnings
from collections import Counter

import numpy as np
import torch
from support.inference import is_leaf

from torchwise.ide.analysis import Analyzer
from torchwise.ide.facts.merging import Route, routes
from torchwise.ide.facts.seen import BATCH, BATCHED, LEADING, NOTHING, UNNAMED
from torchwise.library.process import NO_GPU
from torchwise.project.project import Project
from torchwise.source.document import Document
from torchwise.source.span import Span

TOPICS = ("shape", "dtype", "device", "layout", "grad", "memory", "mode")


def analyse(root, text, name="main.py"):
    project = Project(root)
    project.open(Document(root / name, text))
    return Analyzer(project).analyze(root / name, facts=True)


class _Spy(ast.NodeTransformer):
    """Passes each name that is read or assigned, and each result of a call, through a function."""

    def _wrap(self, spy, node, name, *more):
        end = [ast.Constant(name.end_lineno), ast.Constant(name.end_col_offset)]
        return ast.Call(ast.Name(spy, ast.Load()), [node, *end, *more], [])

    def visit_Name(self, node):
        return self._wrap("_saw_", node, node) if isinstance(node.ctx, ast.Load) and node.id != "super" else node

    def visit_Attribute(self, node):
        self.generic_visit(node)
        return self._wrap("_saw_", node, node) if isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node):
        name = node.func
        self.generic_visit(node)
        if isinstance(name, ast.Attribute):
            node.func = self._wrap("_calling_", node.func, name)
        return node

    def visit_Assign(self, node):
        names = [n for t in node.targets for n in ast.walk(t) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]
        self.generic_visit(node)
        return [node, *(ast.Expr(self._wrap("_saw_", ast.Name(name.id, ast.Load()), name)) for name in names)]


class Audit:
    def __init__(self, analysis):
        self.facts, self.wrong, self.checked = analysis.facts, [], Counter()

    def run(self):
        tree = ast.fix_missing_locations(_Spy().visit(ast.parse(self.facts.file.document.text)))
        torch.default_generator.manual_seed(0)
        np.random.seed(0)
        scope = {"__name__": "__main__", "_saw_": self._saw, "_calling_": self._calling}
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            try:
                exec(compile(tree, "<audited>", "exec"), scope)
            except Exception as error:
                self.error = error
            else:
                self.error = None
        return self

    def _claims(self, visits):
        """Each group has routes of which one must be right. The machine is this one, which has no GPU."""
        own, callers = routes(visits)
        groups = [[own] if own else [], [route for route in callers if route.visits[0].is_script]]
        here = [[_without_gpu(route) for route in group] for group in groups if group]
        return [group for group in here if all(route and route.seen for route in group)]

    def _saw(self, value, line, end):
        found, frame = self.facts.value_at(line, end - 1), sys._getframe(1)
        for group in self._claims(found[1]) if found else ():
            if value is None and any(NOTHING in route.seen for route in group):
                continue
            variables = {**frame.f_globals, **frame.f_locals}
            self._check(
                line, "kind", [[each.kind for each in route.seen] for route in group], _is_kind, value, variables
            )
            for topic in TOPICS:
                claims = [[fact for _, facts in route.row(topic) for fact in facts] for route in group]
                is_guess = any(BATCHED in each.provisos for route in group for each in route.seen)
                if all(claims) and not (topic == "shape" and is_guess):
                    self._check(line, topic, claims, _HOLDS[topic], value, variables)
        return value

    def _calling(self, function, line, end):
        name = getattr(function, "__name__", "")
        groups = self._claims(self.facts.calls_at(Span(self.facts.file.path, line, end - len(name), line, end)))

        def call(*args, **kwargs):
            owner = getattr(function, "__self__", None)
            given = owner if isinstance(owner, torch.Tensor) else args[0] if args else None
            given = given[0] if isinstance(given, list | tuple) and given else given
            for group in groups:
                claims = [[fact for _, facts in route.row("effect") for fact in facts] for route in group]
                if all(claims) and group is groups[0]:
                    try:
                        result = function(*args, **kwargs)
                    except RuntimeError:
                        self.checked["raises"] += claims[0][0].text.startswith("raises")
                        raise
                    self._check(line, "effect", claims, _has_effect, result, given)
                    return result
            return function(*args, **kwargs)

        return call if groups else function

    def _check(self, line, topic, claims, holds, value, context):
        self.checked[topic] += 1
        try:
            is_right = any(holds(claim, value, context) for options in claims for claim in options)
        except AttributeError:
            is_right = False
        if not is_right:
            said = [getattr(claim, "text", claim) for options in claims for claim in options]
            self.wrong.append(f"line {line}: {topic} {said} of {type(value).__name__} {getattr(value, 'shape', '')}")


def _without_gpu(route):
    visits = [visit for visit in route.visits if visit.world == NO_GPU] or route.visits[:1]
    needs_gpu = any("CUDA" in proviso for each in visits[0].seen for proviso in each.provisos)
    return None if needs_gpu else Route(route.via, visits)


def _is_kind(kind, value, variables):
    if kind.endswith("module"):
        return any(f"`{cls.__name__}` module" == kind for cls in type(value).__mro__)
    kinds = {"tensor": torch.Tensor, "parameter": torch.nn.Parameter, "NumPy array": np.ndarray, "`None`": type(None)}
    return isinstance(value, kinds.get(kind, torch.Tensor | np.ndarray | np.generic))


def _has_shape(fact, value, variables):
    """A name must evaluate to the size, unless it is bound only later or in another function."""
    dims, real = fact.dims, tuple(getattr(value, "weight", value).shape)
    if LEADING not in dims and len(dims) != len(real):
        return False
    for size, true in zip(reversed(dims), reversed(real), strict=False):
        try:
            if size not in (LEADING, UNNAMED, BATCH) and eval(size, dict(variables)) != true:
                return False
        except NameError:
            continue
    return True


def _has_dtype(fact, value, variables):
    name = str(value.dtype).removeprefix("torch.")
    return "float" in name if fact.text == "floating point" else fact.text == f"`{name}`"


def _has_layout(fact, value, variables):
    if fact.text.endswith("for contiguous inputs") or 0 in value.shape:
        return True
    if isinstance(value, np.ndarray | np.generic):
        return value.flags.c_contiguous if fact.text == "contiguous" else min(value.strides) < 0
    return value.is_contiguous() == (fact.text == "contiguous")


def _has_grad(fact, value, variables):
    if "unless the caller" in fact.text and not torch.is_grad_enabled():
        return True
    return value.requires_grad == fact.text.startswith("requires") and ("leaf" not in fact.text or is_leaf(value))


def _block(value):
    """Where the memory that it views begins and ends."""
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    if isinstance(value, np.ndarray):
        return value.ctypes.data, value.ctypes.data + value.nbytes
    storage = value.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _overlap(a, b):
    (start, end), (other_start, other_end) = _block(a), _block(b)
    return start < other_end and other_start < end


def _has_memory(fact, value, variables):
    for part in fact.text.split("; "):
        for name in () if part.startswith("may") or "contiguous inputs" in fact.text else re.findall("`(.*?)`", part):
            other = eval(name, dict(variables))
            if not (other is value if "same object" in part else 0 in value.shape or _overlap(value, other)):
                return False
    return True


def _has_effect(fact, result, given):
    text, results = fact.text, result if isinstance(result, tuple) else (result,)
    if text.startswith("raises"):
        return False
    if "contiguous inputs" in text or any(0 in each.shape for each in results):
        return True
    if "itself" in text or "in place" in text:
        return result is given
    return all(_overlap(each, given) == ("view" in text.partition("`")[0] or "shares" in text) for each in results)


_HOLDS = {
    "shape": _has_shape,
    "dtype": _has_dtype,
    "device": lambda fact, value, variables: "cuda" not in fact.text,
    "layout": _has_layout,
    "grad": _has_grad,
    "memory": _has_memory,
    "mode": lambda fact, value, variables: value.training == fact.text.startswith("training"),
}
