"""Stores a value into a target."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchwise.engine.events import AttributeStored, Misfit
from torchwise.engine.operators import NAMES, operate
from torchwise.engine.sequences import UNKNOWN_ITEMS, List, Tuple
from torchwise.engine.values import Choice, Items, Unknown, Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


def evaluate_for(it: Interpreter, node: ast.expr, target: ast.expr) -> Value:
    """In `b, n, device = *x.shape, x.device`, the target says how many items the star gives."""
    if type(node) is not ast.Tuple or type(target) is not ast.Tuple:
        return it.evaluate(node)
    stars = [element for element in node.elts if isinstance(element, ast.Starred)]
    if len(stars) != 1 or len(node.elts) > len(target.elts):
        return it.evaluate(node)
    gap = next((index for index, element in enumerate(target.elts) if isinstance(element, ast.Starred)), None)
    first, count = node.elts.index(stars[0]), len(target.elts) - len(node.elts) + 1
    if gap is not None and not first <= gap < first + count:
        return it.evaluate(node)
    before = [it.evaluate(element) for element in node.elts[:first]]
    spread, at = it.evaluate(stars[0].value), it.at(stars[0].value)
    after = [it.evaluate(element) for element in node.elts[first + 1 :]]
    if gap is None:
        return Tuple([*before, *spread.unpack(it, count, at), *after])
    inner = ast.Tuple(target.elts[first : first + count], ast.Store())
    return _Parts([*before, *_unpack(it, ast.copy_location(inner, target), spread.current(it)), *after])


class _Parts(Tuple):
    """One value for each element of the target, a starred one included."""


def assign(it: Interpreter, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        it.frame.scope.assign(it, target.id, value)
    elif isinstance(target, ast.Attribute):
        owner, at = it.evaluate(target.value), it.at(target)
        it.emit(AttributeStored(owner, target.attr, value, at))
        owner.set_attribute(it, target.attr, value, at)
    elif isinstance(target, ast.Subscript):
        it.evaluate(target.value).set_item(it, it.evaluate(target.slice), value, it.at(target))
    elif isinstance(target, ast.Tuple | ast.List):
        for element, part in zip(target.elts, _unpack(it, target, value.current(it)), strict=True):
            assign(it, element.value if isinstance(element, ast.Starred) else element, part)


def _unpack(it: Interpreter, target: ast.Tuple | ast.List, value: Value) -> list[Value]:
    count, at = len(target.elts), it.at(target)
    if isinstance(value, _Parts):
        return list(value.items.values)
    if isinstance(value, Choice):
        return list(value.each(it, lambda side: Tuple(_unpack(it, target, side))).unpack(it, count, at))
    star = next((index for index, element in enumerate(target.elts) if isinstance(element, ast.Starred)), None)
    if star is None:
        if type(value) is Tuple and value.items.exact and len(value.items.values) != count:
            it.emit(Misfit(value.items.values, count, at))
        return list(value.unpack(it, count, at))
    items = value.iterate(it, at)
    if not items.exact or len(items.values) < count - 1:
        return [List(UNKNOWN_ITEMS, at) if index == star else Unknown() for index in range(count)]
    end = len(items.values) - (count - star - 1)
    return [*items.values[:star], List(Items(items.values[star:end]), at), *items.values[end:]]


def augmented_assign(it: Interpreter, node: ast.AugAssign) -> None:
    target, at = node.target, it.at(node)
    owner = None if isinstance(target, ast.Name) else it.evaluate(target.value)
    index = it.evaluate(target.slice) if isinstance(target, ast.Subscript) else None
    if owner is None:
        old = it.evaluate(target)
    elif isinstance(target, ast.Attribute):
        old = owner.attribute(it, target.attr, it.at(target)).current(it)
    else:
        old = owner.item(it, index or Unknown(), it.at(target)).current(it)
    operator, operand = NAMES[type(node.op)], it.evaluate(node.value)
    old = old.current(it)  # the right side may have shown what it is

    def update(left: Value) -> Value:
        right = operand.current(it)
        if isinstance(right, Choice) and not isinstance(left, List):
            return right.each(
                it, lambda side: left.update(it, operator, side, at) or operate(it, operator, left, side, at)
            )
        return left.update(it, operator, right, at) or operate(it, operator, left, right, at)

    new = old.each(it, update) if isinstance(old, Choice) else update(old)
    if owner is None:
        assign(it, target, new)
    elif isinstance(target, ast.Attribute):
        if new is not old:
            owner.set_attribute(it, target.attr, new, it.at(target))
    else:
        owner.write_back(it, index or Unknown(), new, it.at(target))
