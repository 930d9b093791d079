"""Symbolic integers: polynomials over named unknowns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from weakref import WeakValueDictionary

MAX_TERMS = 8
MAX_DEGREE = 8
_LARGE = 2**61 - 1
_serials = itertools.count()


class Symbol:
    __slots__ = ("__weakref__", "least", "may_be_one", "may_be_zero", "name", "serial")

    def __init__(self, name: str, least: int | None, may_be_one: bool = False, may_be_zero: bool = False) -> None:
        self.name = name
        self.may_be_zero = may_be_zero
        """Its lower bound is only assumed, so a test for 0 can go either way."""
        self.may_be_one = may_be_one
        """It was 1 on some path, so the usual assumption of a larger size does not hold."""
        self.least = least
        self.serial = next(_serials)


Monomial = tuple[Symbol, ...]


class Poly:
    """Never a constant: arithmetic gives a plain `int` where it can."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        if type(other) is int and not other:
            return self
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _normal(terms)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self if other == 1 else _normal({key: factor * other for key, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=lambda symbol: symbol.serial))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _normal(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return 0 if other is self else self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __str__(self) -> str:
        if any(symbol.name == "?" for monomial in self.terms for symbol in monomial):
            return "?"
        parts = []
        for monomial, factor in self.terms.items():
            names = sorted(symbol.name for symbol in monomial)
            parts.append("×".join(names if factor == 1 and names else [str(factor), *names]))
        return " + ".join(sorted(parts, reverse=True)).replace("+ -", "- ")


Size = int | Poly


def _terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Poly) else {(): size}


def _normal(terms: dict[Monomial, int]) -> Size:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    if len(terms) > MAX_TERMS or max(map(len, terms)) > MAX_DEGREE:
        return fresh()
    return Poly(terms)


def fresh(name: str = "?", least: int | None = None, may_be_one: bool = False, may_be_zero: bool = False) -> Poly:
    return Poly({(Symbol(name, least, may_be_one, may_be_zero),): 1})


def when_empty(size: Size) -> int | None:
    """Its value where the sizes that may be 0 are, unless it has other unknowns."""
    terms = _terms(size)
    vanishes = all(any(symbol.may_be_zero for symbol in monomial) for monomial in terms if monomial)
    return terms.get((), 0) if vanishes else None


def may_be_one(size: Size) -> bool:
    if isinstance(size, int):
        return size == 1
    return any(symbol.may_be_one for monomial in size.terms for symbol in monomial)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def divide(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if the division is provably exact."""
    if dividend == divisor and divisor != 0:
        return 1
    if len(_terms(divisor)) != 1 or divisor == 0:
        return None
    ((below, scale),) = _terms(divisor).items()
    terms = {}
    for monomial, factor in _terms(dividend).items():
        if factor % scale:
            return None
        rest = list(monomial)
        for symbol in below:
            if symbol not in rest:
                return None
            rest.remove(symbol)
        terms[tuple(rest)] = factor // scale
    return _normal(terms)


_quotients: WeakValueDictionary[tuple[Size, Size], Symbol] = WeakValueDictionary()


def floor_divide(dividend: Size, divisor: Size) -> Size:
    if isinstance(dividend, int) and isinstance(divisor, int) and divisor:
        return dividend // divisor
    exact = divide(dividend, divisor)
    if exact is not None:
        return exact
    symbol = _quotients.setdefault((dividend, divisor), Symbol("?", None))
    return Poly({(symbol,): 1})


def sample(size: Size) -> int:
    """Its value if every symbol were a large number of its own: equal samples mean equal sizes."""
    if isinstance(size, int):
        return size
    return sum(
        factor * math.prod(_LARGE + symbol.serial**3 for symbol in monomial) for monomial, factor in size.terms.items()
    )


def least(size: Size) -> int | None:
    """A lower bound, where every symbol has one."""
    total = 0
    for monomial, factor in _terms(size).items():
        if monomial and factor < 0:
            return None
        for symbol in monomial:
            if symbol.least is None or symbol.least < 0:
                return None
            factor *= symbol.least
        total += factor
    return total


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes are provably unequal: `n` and `n + 1`, or `n` and `2 * n`."""
    gap = a - b
    if isinstance(gap, int):
        return gap != 0
    return len(_terms(a)) == 1 and _terms(a).keys() == _terms(b).keys()
