"""What a call returns: aliasing, dtype, shape and layout, and which arguments must share a dtype."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from probe.calls import Call, first_tensor, is_plain, laid_out, stride_order, tensors_in

DTYPES = (torch.float64, torch.bfloat16, torch.int64, torch.int32, torch.uint8, torch.bool, torch.complex64)
MIXED_DTYPES = (torch.float64, torch.bfloat16, torch.int64, torch.bool)
LAYOUTS = ("reversed", "swapped", "channels")


@dataclass
class Run:
    sample: Call
    """The arguments as they were before the call."""
    used: Call
    """The copies that the call received."""
    result: Any
    wrote: bool
    """Whether the version of the first argument went up."""


def attempt(function: Any, sample: Call, *, grad: bool = False) -> Run | None:
    """Runs the call on copies. Some kernels are chosen by whether their inputs require grad."""
    used = sample.tracked(sample.float_params()) if grad else sample.fresh()
    first = first_tensor(used)
    version = first._version if first is not None else 0
    try:
        with torch.set_grad_enabled(grad):
            result = used.run(function)
    except Exception:
        return None
    return Run(sample, used, result, first is not None and first._version != version)


def relaid(sample: Call, layouts: tuple[str, ...] = LAYOUTS) -> Iterator[Call]:
    """The sample with its tensors permuted in memory, for each permutation that makes a difference."""
    seen = {_strides(sample)}
    for how in layouts:
        variant = sample.map(lambda _, tensor, how=how: laid_out(tensor, how))
        if _strides(variant) not in seen:
            seen.add(_strides(variant))
            yield variant


def _strides(sample: Call) -> tuple[Any, ...]:
    return tuple(stride_order(t) for tensors in sample.tensors().values() for t in tensors if is_plain(t))


def is_strided(sample: Call) -> bool:
    return any(is_plain(t) and not t.is_contiguous() for tensors in sample.tensors().values() for t in tensors)


def data_params(sample: Call) -> list[str]:
    """The arguments that hold values, as opposed to indices and masks."""
    tensors = {name: found[0] for name, found in sample.tensors().items() if is_plain(found[0])}
    floats = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
    names = floats or [name for name, tensor in tensors.items() if not tensor.is_complex() and name != "condition"]
    return [name for name in names if sample.layer is None or name != "bias"]


def cast(sample: Call, names: list[str], dtype: torch.dtype, *, whole_lists: bool = True) -> Call:
    last = {name: tensors[-1] for name, tensors in sample.tensors().items()}

    def change(name: str, tensor: Tensor) -> Tensor:
        if name not in names or not (whole_lists or tensor is last[name]):
            return tensor
        # Whole numbers above zero keep integer division and indexing legal more often.
        return tensor.to(dtype) if dtype.is_floating_point or dtype.is_complex else tensor.abs().clamp(1, 2).to(dtype)

    changed = sample.map(lambda name, t: change(name, t.long() if t.dtype == torch.bool and name in names else t))
    if sample.layer is not None and "weight" in names and dtype.is_floating_point:
        changed = replace(changed, layer=copy.deepcopy(sample.layer).to(dtype))
    return changed


def mixed(sample: Call, dtypes: tuple[torch.dtype, ...] = MIXED_DTYPES) -> Iterator[tuple[str, Call]]:
    """The sample with one argument at a time in another dtype."""
    names = data_params(sample)
    tensors = sample.tensors()
    if sum(len(tensors[name]) for name in names) > 1:
        for name in names:
            for dtype in dtypes:
                yield name, cast(sample, [name], dtype, whole_lists=False)


def explore(function: Any, samples: list[Call]) -> tuple[list[Run], set[str]]:
    """Every variant that works, and the arguments that were refused for being the only float64."""
    runs: list[Run | None] = []
    refused: set[str] = set()
    for sample in samples:
        runs += [attempt(function, v, grad=grad) for v in (sample, *relaid(sample)) for grad in (False, True)]
        uniform = [attempt(function, cast(sample, data_params(sample), dtype)) for dtype in DTYPES]
        runs += uniform
        # A cast returns its argument when that already has the dtype.
        produced = {t.dtype for run in filter(None, uniform) for t in tensors_in(run.result)[:1] if is_plain(t)}
        for dtype in sorted(produced - {torch.float32, *DTYPES}, key=str):
            runs.append(attempt(function, cast(sample, data_params(sample), dtype)))
        for name, variant in mixed(sample):
            runs.append(run := attempt(function, variant))
            if run is None and uniform[0] is not None and variant.tensors()[name][-1].dtype == torch.float64:
                refused.add(name)
    return [run for run in runs if run is not None], refused


def same_dtype(runs: list[Run], refused: set[str], order: tuple[str, ...]) -> tuple[str, ...]:
    seen = [{name: {t.dtype for t in ts} for name, ts in run.sample.tensors().items()} for run in runs]
    candidates = [name for name in order if name in refused]
    best: list[str] = []
    for start in range(len(candidates)):
        group: list[str] = []
        for name in candidates[start:]:
            if all(len(set().union(*(dtypes.get(n, ()) for n in (*group, name)))) <= 1 for dtypes in seen):
                group.append(name)
        best = max(best, group, key=len)
    is_list = len(best) == 1 and any(len(run.sample.tensors().get(best[0], ())) > 1 for run in runs)
    return tuple(best) if len(best) > 1 or is_list else ()


Results = list[tuple[Run, Tensor]]


def alias(results: Results) -> tuple[str, bool]:
    """The alias kind, and whether a `self` result was written every time."""
    kinds = {alias_of(run, out) for run, out in results}
    if "self" in kinds and kinds <= {"self", "same"}:
        return "self", "same" not in kinds
    kinds = {"view" if kind == "same" else kind for kind in kinds}
    return (kinds.pop() if len(kinds) == 1 else "maybe"), True


def alias_of(run: Run, out: Tensor) -> str:
    first = first_tensor(run.used)
    if out is first:
        return "self" if run.wrote else "same"
    tensors = [t for found in run.used.tensors().values() for t in found]
    if not all(is_plain(t) for t in (out, *tensors)):
        return "maybe"
    if first is not None and _shares(out, first):
        # A result that aliases one item of a list is no view of the whole argument.
        return "view" if run.used.args and run.used.args[0] is first and not run.wrote else "maybe"
    return "maybe" if any(_shares(out, t) for t in tensors) else "copy"


def _shares(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata or 0 != a.data_ptr() == b.data_ptr()


def promoted(sample: Call, params: tuple[str, ...]) -> torch.dtype | None:
    """Type promotion over the tensors and Python numbers that are bound to `params`."""
    values = [v for name, value in sample.named() if name in params for v in tensors_in(value) or [value]]
    ranked: list[Any] = []
    for dimensioned in (True, False):
        group = [v.dtype for v in values if isinstance(v, Tensor) and (v.dim() > 0) == dimensioned]
        if group:
            dtype = group[0]
            for other in group:
                dtype = torch.promote_types(dtype, other)
            ranked.append(torch.empty((1,) * dimensioned, dtype=dtype))
    if not ranked:
        return None
    result = ranked[0]
    for other in ranked[1:] + [v for v in values if isinstance(v, (int, float))]:
        result = torch.empty(result.shape, dtype=torch.result_type(result, other))
    return result.dtype


def expected_dtype(rule: str, sample: Call, params: tuple[str, ...]) -> torch.dtype | None:
    first = first_tensor(sample)
    if rule == "same":
        return None if first is None else first.dtype
    if rule == "sum":
        return None if first is None else first.dtype if first.is_floating_point() else torch.int64
    if rule in ("promote", "float"):
        dtype = promoted(sample, params)
        return torch.float32 if rule == "float" and dtype is not None and not dtype.is_floating_point else dtype
    return getattr(torch, rule)


def dtype_rule(results: Results, params: tuple[str, ...]) -> tuple[str, str | None]:
    """The rule; and where there is none, an argument whose dtype the result always had."""
    results = [(run, out) for run, out in results if has_real_dtypes(run.sample)]
    if not results or any(not is_plain(out) for _, out in results):
        return "unknown", None
    fixed = str(results[0][1].dtype).removeprefix("torch.")
    for rule in ("same", fixed, "promote", "float", "sum"):
        if all(expected_dtype(rule, run.sample, params) == out.dtype for run, out in results):
            return rule, None
    for name in results[0][0].sample.tensors():
        if all([t.dtype for t in run.sample.tensors().get(name, [])[:1]] == [out.dtype] for run, out in results):
            return "unknown", name
    return "unknown", None


def has_real_dtypes(sample: Call) -> bool:
    """Whether the dtype rules apply: no complex or quantized input, and no dtype asked for."""
    if any(isinstance(value, (torch.dtype, complex)) for _, value in sample.named()):
        return False
    return not any(t.is_complex() or t.is_quantized for tensors in sample.tensors().values() for t in tensors)


def expected_shape(rule: str, sample: Call) -> tuple[int, ...] | None:
    if rule == "scalar":
        return ()
    if any(t.is_nested for tensors in sample.tensors().values() for t in tensors):
        return None
    if rule == "same":
        first = first_tensor(sample)
        return None if first is None else tuple(first.shape)
    try:
        return tuple(torch.broadcast_shapes(*(t.shape for _, value in sample.named() for t in tensors_in(value))))
    except RuntimeError:
        return None


def shape_rule(results: Results) -> str:
    for rule in ("same", "broadcast", "scalar"):
        if all(expected_shape(rule, run.sample) == tuple(out.shape) for run, out in results):
            return rule if rule == "scalar" or any(out.numel() > 1 for _, out in results) else "unknown"
    return "unknown"


def layout_rule(results: Results, shape: str) -> tuple[str, bool]:
    """The rule, and whether contiguous inputs always gave a contiguous result."""
    if not all(is_plain(out) for _, out in results):
        return "unknown", False
    permuted = [(run, out) for run, out in results if is_strided(run.sample)]
    keeps = all(out.is_contiguous() for run, out in results if not is_strided(run.sample))
    if all(out.dim() < 2 and out.is_contiguous() for _, out in results):
        return ("contiguous" if shape == "scalar" else "unknown"), shape == "scalar"
    keeps = keeps and any(len(stride_order(out)) > 1 for _, out in results)
    if keeps and all(out.is_contiguous() for _, out in permuted):
        return ("contiguous" if any(len(stride_order(out)) > 1 for _, out in permuted) else "unknown"), True
    if keeps and shape in ("same", "broadcast"):
        orders = [(common_order(run.sample, out), stride_order(out)) for run, out in permuted]
        judged = [(expected, actual) for expected, actual in orders if expected is not None]
        if any(actual != tuple(sorted(actual)) for _, actual in judged) and all(a == b for a, b in judged):
            return "preserve", True
    return "unknown", keeps


def common_order(sample: Call, out: Tensor) -> tuple[int, ...] | None:
    """The stride order of the inputs, if all that have one are the size of the result and agree."""
    inputs = [t for _, value in sample.named() for t in tensors_in(value) if is_plain(t) and len(stride_order(t)) > 1]
    orders = {stride_order(t) if t.shape == out.shape else None for t in inputs}
    return orders.pop() if len(orders) == 1 else None
