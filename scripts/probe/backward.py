"""What backward needs, found by marking one tensor at a time as modified and running backward."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from probe.calls import Call, first_tensor, is_plain, tensors_in
from probe.forward import is_strided, mixed, relaid

MODIFIED = "modified by an inplace operation"


@dataclass
class Trial:
    """One call in which the arguments in `needing` required grad."""

    sample: Call
    needing: tuple[str, ...]
    flows: list[bool | None]
    """For each result, whether it required grad; None for integers and bool, which cannot."""
    works: bool = True
    raises: dict[str, set[bool]] = field(default_factory=dict)
    """For each tensor, whether modifying it broke backward, over the results that backward started from."""
    frees: set[bool] = field(default_factory=set)


def result_names(result: Any, returns: str) -> dict[str, list[Tensor]]:
    if returns == "tuple":
        return {f"result{index or ''}": tensors_in(item) for index, item in enumerate(result)}
    return {"result": tensors_in(result)}


def trials(function: Any, samples: list[Call], returns: str) -> list[Trial]:
    found = []
    for index, sample in enumerate(samples):
        variants = [sample, *relaid(sample, ("reversed",))]
        if index < 2:
            variants += [
                *relaid(sample, ("swapped", "channels")),
                *(v for _, v in mixed(sample, (torch.float64, torch.bfloat16))),
            ]
        for variant in variants:
            names = variant.float_params()
            subsets = [(name,) for name in names] + ([tuple(names)] if len(names) > 1 else [])
            found += filter(None, (_trial(function, variant, subset, returns) for subset in subsets))
    return found


def _trial(function: Any, sample: Call, needing: tuple[str, ...], returns: str) -> Trial | None:
    used = sample.tracked(needing)
    try:
        results = result_names(used.run(function), returns)
    except Exception:
        return None
    trial = Trial(sample, needing, [_flows(tensors) for tensors in results.values()])
    watched = used.tensors() | results
    first = first_tensor(used)
    if first is not None and any(t is first for t in results["result"]):
        # After an in-place op, the argument and the result are one tensor: it goes by `result`.
        watched.pop(used.params[0], None)
    trial.raises = {name: set() for name in watched}
    roots = [t for tensors in results.values() for t in tensors[:2] if t.requires_grad and is_plain(t)]
    for root in roots:
        error = _backward(root)
        if error is not None:
            trial.works = False
            if MODIFIED in error:
                trial.raises = {used.params[0]: {True}}
            return trial
        for name, tensors in watched.items():
            # A layer's weights change together; the items of a list change one by one.
            together = sample.layer is not None and name in ("weight", "bias")
            for group in [tensors] if together else [[t] for t in tensors[:3]]:
                with _modified(group):
                    trial.raises[name].add(MODIFIED in (_backward(root) or ""))
    for index, root in enumerate(roots):
        if index:
            again = result_names(sample.tracked(needing).run(function), returns)
            root = [t for tensors in again.values() for t in tensors[:2] if t.requires_grad and is_plain(t)][index]
        _backward(root, retain=False)
        trial.frees.add("a second time" in (_backward(root, retain=False) or ""))
    return trial


def _flows(tensors: list[Tensor]) -> bool | None:
    floats = [t for t in tensors if t.is_floating_point() or t.is_complex()]
    return any(t.requires_grad for t in floats) if floats else None


def _backward(root: Tensor, *, retain: bool = True) -> str | None:
    try:
        root.backward(torch.ones_like(root), retain_graph=retain)
    except Exception as error:
        return str(error)
    return None


@contextmanager
def _modified(tensors: list[Tensor]) -> Iterator[None]:
    """Raises the version counters as a write would, and puts them back so that the graph serves again."""
    versions = [t._version for t in tensors]
    torch._C._autograd._unsafe_set_version_counter(tensors, [v + 1 for v in versions])
    try:
        yield
    finally:
        torch._C._autograd._unsafe_set_version_counter(tensors, versions)


def conditions(sample: Call, defaults: dict[str, Any]) -> set[str]:
    """The circumstances that `Saved.unless` can name."""
    given = sample.given()
    found = {n for n in ("padding", "padding_mode") if isinstance(given.get(n), str) and given[n] != defaults.get(n)}
    if is_strided(sample):
        found.add("strided")
    if any(t.dim() > 2 for _, value in sample.named() for t in tensors_in(value)):
        found.add("batched")
    return found


def saves(found: list[Trial], defaults: dict[str, Any], *, by_rank: bool) -> list[dict[str, Any]]:
    outcomes: dict[tuple[str, str], list[tuple[Trial, bool]]] = defaultdict(list)
    for trial in sorted(found, key=lambda trial: len(trial.needing)):
        for what, raised in trial.raises.items():
            for when in trial.needing:
                # With several arguments requiring grad, a failure says nothing about which one caused it.
                outcomes[what, when] += [(trial, r) for r in raised if len(trial.needing) == 1 or not r]
    grouped: dict[tuple[str, bool, tuple[str, ...]], list[str]] = defaultdict(list)
    for (what, when), seen in outcomes.items():
        raising = [trial for trial, raised in seen if raised]
        passing = [trial for trial, raised in seen if not raised]
        if raising and not _spared_by_numbers(passing, raising):
            grouped[what, not passing, _explain(passing, raising, defaults, by_rank)].append(when)
    return [
        {"what": what, "when": when, "certain": certain, "unless": unless}
        for (what, certain, unless), when in grouped.items()
    ]


def _spared_by_numbers(passing: list[Trial], raising: list[Trial]) -> bool:
    """Whether the save needs another argument to be a tensor: `x**y` keeps its result, but `x**2` does not.

    A row cannot say so, and an uncertain save would cast doubt on the common form.
    """
    needed = set.intersection(*(set(trial.sample.tensors()) for trial in raising))
    return bool(passing) and all(
        any(isinstance(value, (int, float)) for name, value in trial.sample.named() if name in needed)
        for trial in passing
    )


def _explain(passing: list[Trial], raising: list[Trial], defaults: dict[str, Any], by_rank: bool) -> tuple[str, ...]:
    """The fewest conditions that cover every trial in which the tensor was not needed."""
    exceptions = {frozenset(conditions(trial.sample, defaults)) for trial in passing}
    regular = {frozenset(conditions(trial.sample, defaults)) for trial in raising}
    names = sorted(
        set().union(*exceptions) - (set() if by_rank else {"batched"}), key=lambda name: (name == "batched", name)
    )
    for size in (1, 2, 3):
        for chosen in combinations(names, size):
            if all(e.intersection(chosen) for e in exceptions) and any(r.isdisjoint(chosen) for r in regular):
                return chosen
    return ()


def frees(found: list[Trial]) -> bool | None:
    return _agreed({raised for trial in found for raised in trial.frees})


def frees_when(found: list[Trial]) -> list[str]:
    names = dict.fromkeys(name for trial in found for name in trial.needing)
    return [name for name in names if frees([trial for trial in found if name in trial.needing])]


def differentiable(found: list[Trial], index: int) -> bool | None:
    flows: dict[int, bool] = defaultdict(bool)
    for trial in found:
        if trial.flows[index] is not None:
            flows[id(trial.sample)] |= bool(trial.flows[index])
    verdict = _agreed(set(flows.values()))
    return None if verdict and not any(trial.works and trial.flows[index] for trial in found) else verdict


def no_grad_from(found: list[Trial]) -> list[str]:
    """Arguments whose requiring grad never reached a result, in an op that passes on another's."""
    flows: dict[str, bool] = defaultdict(bool)
    for trial in found:
        if len(trial.needing) == 1:
            flows[trial.needing[0]] |= any(trial.flows)
    return [name for name, flowed in flows.items() if not flowed] if any(flows.values()) else []


def _agreed(values: set[bool]) -> bool | None:
    return values.pop() if len(values) == 1 else None
