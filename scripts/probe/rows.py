"""Sorts a callable's samples into overloads, and sums each up as a row of the table."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from probe import backward, catalog, devices, forward, refusals, samples
from probe.calls import SELECTORS, Call, is_given, tensors_in
from probe.catalog import Signature

# CUDA runs other kernels for these, which need not save or lay out what the CPU's do.
OTHER_KERNELS = re.compile(r"attention|transformer|rnn|lstm|gru|ctc_?loss|rms_?norm|grid|SyncBatchNorm", re.IGNORECASE)
OTHER_LAYOUTS = re.compile(r"\.fft\.|\.linalg\.|stft|svd|qr$|cholesky|solve|inverse|\.lu|\.orm|\.org|pca_|_static")
# CUDA takes or gives other dtypes in these.
OTHER_DTYPES = re.compile(r"addmv$|native_layer_norm")
# On CUDA these can follow the strides of their input where the CPU kernels do not.
FOLLOW_STRIDES = re.compile(r"batch_?norm|conv|pool|log_?sigmoid|rrelu", re.IGNORECASE)
# Their samples tend to be square, which passes for a shape rule that does not hold.
OWN_SHAPES = re.compile(r"solve|mm$|cross$|masked_scatter$|householder|orgqr|resize_as|isin|gradient|module_load")
# cuDNN is handed a contiguous copy of the input.
COPIES_STRIDED = re.compile(r"(batch|instance)_?norm", re.IGNORECASE)
# This reshapes, and so may copy, what has more than two axes.
RANK_MATTERS = re.compile("matmul")
# Options that have no bearing on a row.
NEUTRAL = {"device", "layout", "dtype", "generator", "pin_memory", "non_blocking", "eps", "momentum", "_stacklevel"}


@dataclass(frozen=True)
class Overload:
    requires: tuple[str, ...]
    signature: Signature
    tensors: tuple[str, ...]
    samples: tuple[Call, ...]


def bind(params: tuple[str, ...], tensors: tuple[str, ...], requires: tuple[str, ...], sample: Call) -> Call | None:
    """The sample under a row's parameter names, if the row applies to it."""
    if len(sample.args) > len(params) and params != sample.params:
        return None
    bound = replace(sample, params=params)
    given = bound.given()
    fits = all(name in tensors for name, value in bound.named() if tensors_in(value))
    return bound if fits and all(is_given(given.get(name)) for name in requires) else None


def _overloads(found: list[tuple[Signature, Call]], declared: tuple[Signature, ...]) -> list[Overload]:
    always = set.intersection(*({n for n, v in sample.given().items() if is_given(v)} for _, sample in found))
    shared = frozenset.intersection(*(signature.required for signature, _ in found))
    groups: dict[tuple[str, ...], list[tuple[Signature, Call]]] = defaultdict(list)
    for signature, sample in found:
        given = [name for name, value in sample.given().items() if is_given(value)]
        requires = {name for name in given if name in signature.required - shared}
        requires |= {name for name in given if name in SELECTORS and name not in always}
        if "keepdim" in given and "dim" not in given:
            requires.add("keepdim")
        groups[tuple(sorted(requires))].append((signature, sample))
    overloads = []
    for requires, group in groups.items():
        signature = max((signature for signature, _ in group), key=lambda s: (len(s.tensors), len(s.params)))
        tensors = {name for _, sample in group for name, value in sample.named() if tensors_in(value)}
        tensors.update(*(other.tensors for other in declared if other.required == signature.required))
        ordered = tuple(name for name in (*signature.params, *signature.keywords) if name in tensors)
        overloads.append(Overload(requires, signature, ordered, tuple(sample for _, sample in group)))
    return sorted(overloads, key=lambda o: (-len(o.requires), "inplace" not in o.requires, "dim" not in o.requires))


def probe(name: str) -> dict[str, Any]:
    """The rows of one callable; for a layer also its options and weights."""
    found = samples.samples(name)
    if not found:
        return {"rows": []}
    overloads = _overloads(found, catalog.signatures(name))
    # A sample counts for the row that a reader of the table would pick, whichever overload torch runs.
    picked: list[list[Call]] = [[] for _ in overloads]
    for _, sample in found:
        for overload, group in zip(overloads, picked, strict=True):
            if bound := bind(overload.signature.params, overload.tensors, overload.requires, sample):
                group.append(bound)
                break
    # An overload that another hides when called by position is still reached by keyword.
    picked = [group or list(overload.samples) for overload, group in zip(overloads, picked, strict=True)]
    passed = {option for _, sample in found for option in sample.given()}
    rows = [_row(name, overload, group, passed) for overload, group in zip(overloads, picked, strict=True)]
    entry: dict[str, Any] = {"rows": [row for row in rows if row]}
    if catalog.is_layer(name):
        entry |= {"options": samples.layer_options(name), "weights": samples.layer_weights(name, found[0][1])}
    return entry


def returned(result: Any) -> str:
    if isinstance(result, Tensor):
        return "tensor"
    return "tuple" if tensors_in(result) else "other"


def _returns(name: str, runs: list[forward.Run]) -> str:
    kinds = {returned(run.result) for run in runs}
    if kinds != {"tuple"}:
        return kinds.pop() if len(kinds) == 1 else "other"
    fixed = len({len(run.result) for run in runs}) == 1 and not isinstance(runs[0].result, list)
    return (
        "tuple" if fixed and not re.search("split|chunk|unbind|meshgrid|broadcast|gradient|unravel", name) else "list"
    )


def _row(name: str, overload: Overload, group: list[Call], passed: set[str]) -> dict[str, Any] | None:
    function, signature = catalog.resolve(name), overload.signature
    runs, refused = forward.explore(function, group)
    if not runs:
        return None
    returns = _returns(name, runs)
    trials = backward.trials(function, group, returns) if returns != "other" else []
    options = samples.layer_options(name) if catalog.is_layer(name) else {}
    saves = backward.saves(trials, signature.defaults | options, by_rank=bool(RANK_MATTERS.search(name)))
    frees = backward.frees(trials)
    for saved in saves:
        if OTHER_KERNELS.search(name):
            saved.update(certain=False, unless=(), by_backend=True)
        elif COPIES_STRIDED.search(name) and saved["what"] == "input" and (saved["certain"] or saved["unless"]):
            saved.update(certain=False, unless=tuple(sorted({*saved["unless"], "strided"})))
    base = catalog.split(name)[1].removesuffix("_")
    device, free = devices.device_rule(base, function, group, overload.tensors)
    # The normalising kernels accept other mixes of precision on CUDA.
    refused = set() if re.search("(batch|instance|layer|group)_norm", name) or OTHER_DTYPES.search(name) else refused
    every = (*signature.params, *signature.keywords, *options)
    return {
        "params": signature.params,
        "tensors": overload.tensors,
        "requires": overload.requires,
        "returns": returns,
        "outputs": _outputs(name, returns, runs, trials, overload.tensors),
        "saves": saves,
        "frees": frees,
        "device": device,
        "free_devices": free,
        "same_dtype": forward.same_dtype(runs, refused, tuple(dict.fromkeys((*overload.tensors, "weight")))),
        "refuses": [[key, *dtypes] for key, dtypes in refusals.refused(name, function, group).items()],
        "frees_when": backward.frees_when(trials) if frees is None else [],
        "variadic": signature.variadic,
        "no_grad_from": backward.no_grad_from(trials),
        "unprobed": [option for option in dict.fromkeys(every) if option not in passed | NEUTRAL],
    }


def _outputs(
    name: str, returns: str, runs: list[forward.Run], trials: list[backward.Trial], tensors: tuple[str, ...]
) -> list[dict[str, Any]]:
    if returns == "other":
        return []
    fields: list[Any] = [None]
    if returns == "tuple":
        kind = type(runs[0].result)
        fields = list(getattr(kind, "__match_args__", None) or [None] * len(runs[0].result))
    outputs = []
    for index, field in enumerate(fields):
        items = [(run, run.result[index] if returns == "tuple" else run.result) for run in runs]
        results = [(run, out) for run, item in items for out in tensors_in(item)]
        output = {"name": field, "alias": "maybe", "dtype": "unknown", "layout": "unknown", "shape": "unknown"}
        differentiable = backward.differentiable(trials, index)
        if results and not any(out.is_floating_point() or out.is_complex() for _, out in results):
            differentiable = False
        output["differentiable"] = differentiable
        if results:
            output["alias"], output["always_writes"] = forward.alias(results)
            if re.search(r"Tensor\.cpu$|(?i:channel_?shuffle)", name):  # A GPU copies in one, and may not in the other.
                output["alias"] = "maybe"
            if not OTHER_DTYPES.search(name):
                output["dtype"], output["dtype_of"] = forward.dtype_rule(results, tensors)
            output["shape"] = "unknown" if OWN_SHAPES.search(name) else forward.shape_rule(results)
            if not OTHER_KERNELS.search(name) and not OTHER_LAYOUTS.search(name):
                output["layout"], output["keeps_contiguous"] = forward.layout_rule(results, output["shape"])
            if FOLLOW_STRIDES.search(name):
                output["layout"] = "unknown"
        if returns == "tuple" and not all(isinstance(item, Tensor) for _, item in items):
            output["is_tensor"] = False
        outputs.append(output)
    return outputs
