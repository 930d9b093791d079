"""Sample calls for each callable: torch's `op_db` and `module_db`, our own, and variations of both."""

from __future__ import annotations

import copy
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from probe import catalog, extra
from probe.calls import SELECTORS, Call, is_given, is_plain, tensors_in
from probe.catalog import Signature
from probe.forward import Run, alias_of, attempt, expected_shape

MOST_SAMPLES = 48
MOST_ELEMENTS = 20_000
# Options that are never passed: a row lists them under `unprobed`.
LEFT_OUT = {"size_average", "reduce", "requires_grad", "pin_memory", "sparse_grad", "sparse", "out"}


def samples(name: str, seed: int = 0) -> list[tuple[Signature, Call]]:
    """Calls that torch accepts, each with the overload that it matches."""
    torch.manual_seed(zlib.crc32(name.encode()) + seed)
    if catalog.split(name)[1] in extra.NEVER_CALLED:
        return []
    raw = layer_calls(name) if catalog.is_layer(name) else function_calls(name)
    chosen = _choose(name, raw, MOST_SAMPLES)
    done: set[object] = set()
    # The second round varies what the first one opened up, such as eval mode on top of `inplace=True`.
    for _ in range(2):
        varied = (v for signature, sample in _spread(chosen, done) for v in _variations(name, signature, sample))
        chosen += _choose(name, varied, MOST_SAMPLES)
    return chosen


def _spread(chosen: list[tuple[Signature, Call]], done: set[object]) -> list[tuple[Signature, Call]]:
    """For each kind of call that is not yet in `done`, the sample with the most axes."""
    groups = defaultdict(list)
    for signature, sample in chosen:
        groups[signature.params, tuple(sample.tensors()), _selected(sample)].append((signature, sample))
    picked = [max(group, key=lambda pair: _axes(pair[1])) for kind, group in groups.items() if kind not in done]
    done.update(groups)
    return picked


def _axes(sample: Call) -> int:
    return sum(n > 1 for _, value in sample.named() for t in tensors_in(value) if is_plain(t) for n in t.shape)


def usable(name: str, sample: Call) -> tuple[Signature, Call] | None:
    """The sample bound to its overload, unless it has empty or huge tensors or an option that is left out."""
    signature = _match(name, sample)
    if signature is None:
        return None
    sample = replace(sample, params=signature.params)
    tensors = [t for _, value in sample.named() for t in tensors_in(value)]
    if not tensors or any(is_plain(t) and not 0 < t.numel() <= MOST_ELEMENTS for t in tensors):
        return None
    if any(key in LEFT_OUT and not isinstance(value, (str, type(None))) for key, value in sample.given().items()):
        return None
    return signature, sample.map(lambda _, t: t.detach().contiguous() if is_plain(t) else t)


def _choose(name: str, raw: Iterable[Call], limit: int) -> list[tuple[Signature, Call]]:
    """The working calls that bring something new. Past `limit`, only a new mode or outcome counts as new."""
    function = catalog.resolve(name)
    chosen: list[tuple[Signature, Call]] = []
    seen: set[object] = set()
    for signature, sample in filter(None, (usable(name, sample) for sample in raw)):
        run = attempt(function, sample, grad=True) or attempt(function, sample)
        if run is None:
            continue
        modes, details = _features(sample)
        modes.add((_selected(sample), _outcome(run)))
        if not modes <= seen or (not details <= seen and len(chosen) < limit):
            seen |= modes | details
            chosen.append((signature, sample))
    return chosen


def _selected(sample: Call) -> frozenset[str]:
    return frozenset(option for option, value in sample.given().items() if option in SELECTORS and is_given(value))


def _outcome(run: Run) -> tuple[object, ...]:
    """What a row could claim about the call, so that no sample which refutes a claim is dropped as a repeat."""
    shapes = [expected_shape(rule, run.sample) for rule in ("same", "broadcast", "scalar")]
    return tuple(
        (alias_of(run, out), out.dtype, out.is_contiguous(), _nodes(out.grad_fn), *(out.shape == s for s in shapes))
        for out in tensors_in(run.result)[:3]
        if is_plain(out)
    )


def _nodes(node: Any, depth: int = 4) -> tuple[object, ...]:
    if node is None or not depth:
        return ()
    return node.name(), *(_nodes(child, depth - 1) for child, _ in node.next_functions)


def _features(sample: Call) -> tuple[set[object], set[object]]:
    given = sample.given()
    modes: set[object] = {tuple(given), sample.layer is not None and sample.layer.training}
    details: set[object] = set()
    ranks = []
    for name, value in (*sample.options.items(), *sample.named()):
        if tensors := tensors_in(value):
            modes.add((name, tensors[0].dtype, len(tensors) > 1, tensors[0].dim() == 0))
            ranks.append(tuple((t.dim(), not t.is_nested and 1 in t.shape) for t in tensors))
        elif isinstance(value, (type(None), str, torch.memory_format)) or (
            isinstance(value, (int, float)) and value in (0, 1, 2)
        ):
            modes.add((name, repr(value)))
        else:
            modes.add((name, type(value)))
            if isinstance(value, (int, float, tuple, list)):
                details.add((name, repr(value)))
    details.add(tuple(ranks))
    details.add(tuple((name, value) for name, value in given.items() if isinstance(value, (bool, str))))
    return modes, details


def _match(name: str, sample: Call) -> Signature | None:
    overloads = catalog.signatures(name)
    fitting = [signature for signature in overloads if _fits(signature, sample)]
    # Python numbers also stand in for tensors, so prefer the overload that needs this least.
    return min(fitting, key=lambda signature: _misfits(signature, sample), default=None)


def _fits(signature: Signature, sample: Call) -> bool:
    if len(sample.args) > len(signature.params) and not signature.variadic:
        return False
    bound = dict(zip(signature.params, sample.args, strict=False)) | sample.kwargs
    if not signature.required <= bound.keys() <= {*signature.params, *signature.keywords}:
        return False
    flags = [value for name, value in bound.items() if isinstance(signature.defaults.get(name), bool)]
    plain = [value for name, value in bound.items() if name in signature.plain]
    return all(value is None or isinstance(value, bool) for value in flags) and not tensors_in(plain)


def _misfits(signature: Signature, sample: Call) -> int:
    bound = dict(zip(signature.params, sample.args, strict=False)) | sample.kwargs
    return sum(name in signature.tensors and not tensors_in(value) for name, value in bound.items())


def _variations(name: str, signature: Signature, sample: Call) -> Iterator[Call]:
    """The sample with each flag flipped, in each mode, with more and fewer axes, and with numbers for tensors."""
    if sample.layer is not None:
        yield replace(sample, layer=copy.deepcopy(sample.layer).eval())
        defaults = layer_options(name)
        constructor = Signature(tuple(defaults), (), frozenset(), frozenset(), defaults)
        for option, value in _other_values(name, constructor, sample.options):
            yield from _built(name, {**sample.options, option: value}, sample)
    if extra.TRUSTING.search(name):
        return
    for option, value in _other_values(name, signature, sample.given()):
        yield _with(sample, option, value)
    yield replace(sample, kwargs={key: value for key, value in sample.kwargs.items() if key not in SELECTORS})
    arguments = {key: value for key, value in sample.named() if tensors_in(value)}
    if not all(is_plain(t) for t in tensors_in(list(arguments.values()))):
        return
    yield sample.map(lambda _, t: t.expand(*(2, 3, 2)[: max(0, 4 - t.dim())], *t.shape) if t.dim() else t)
    for parameter, value in arguments.items() if len(arguments) > 1 else ():
        if isinstance(value, Tensor) and value.dim():
            yield _with(sample, parameter, value[0])
            yield _with(sample, parameter, value.flatten()[0])
        if sample.layer is None:
            yield from (_with(sample, parameter, number) for number in (2, 0.5))


def _other_values(name: str, signature: Signature, given: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for option in (*signature.params, *signature.keywords):
        current = given.get(option, signature.defaults.get(option))
        if isinstance(current, bool):
            yield option, not current
        elif option == "p" and "dropout" in name.lower():
            yield from ((option, value) for value in (0.0, 0.5, 1.0))
        elif option in extra.OPTION_VALUES:
            yield from ((option, value) for value in extra.OPTION_VALUES[option])
        elif option not in given and isinstance(current, (int, float)):
            yield from ((option, value) for value in (current, current + 1))


def _with(sample: Call, name: str, value: Any) -> Call:
    if name in sample.params[: len(sample.args)]:
        index = sample.params.index(name)
        return replace(sample, args=(*sample.args[:index], value, *sample.args[index + 1 :]))
    return replace(sample, kwargs={**sample.kwargs, name: value})


@cache
def op_infos() -> dict[str, list[Any]]:
    from torch.testing._internal.common_methods_invocations import op_db

    found = defaultdict(list)
    for info in op_db:
        for spelling in dict.fromkeys(n.rpartition(".")[2] for n in (info.name, *(a.name for a in info.aliases))):
            found[spelling].append(info)
    return found


def function_calls(name: str) -> Iterator[Call]:
    """Anything filed under the same bare name is worth a try: a call only has to work to be evidence."""
    attribute = catalog.split(name)[1]
    base = attribute.removesuffix("_")
    yield from extra.function_calls(name)
    if not extra.TRUSTING.search(name):
        yield from extra.generic_calls()
    for spelling in dict.fromkeys((base, attribute, base.removesuffix("_copy"), base.removesuffix("_with_indices"))):
        for info in op_infos().get(spelling, ()):
            supported = info.supported_dtypes("cpu")
            dtype = next((d for d in (torch.float32, torch.int64, torch.complex64) if d in supported), None)
            if dtype is not None:
                for sample in info.sample_inputs("cpu", dtype, set_seed=False):
                    args = (sample.input, *sample.args)
                    if name == "torch.nn.functional.embedding_bag":  # `op_db` gives the weight first
                        args = (args[1], args[0], *args[2:])
                    yield Call(args, dict(sample.kwargs))


@cache
def _module_infos() -> dict[type, list[Any]]:
    from torch.testing._internal.common_modules import module_db

    found = defaultdict(list)
    for info in module_db:
        found[info.module_cls].append(info)
    return found


def layer_calls(name: str) -> Iterator[Call]:
    layer = catalog.resolve(name)
    pairs = list(extra.layer_calls(catalog.split(name)[1]))
    for info in _module_infos().get(layer, ()):
        for sample in info.module_inputs_func(info, "cpu", torch.float32, requires_grad=False, training=True):
            inputs = (sample.constructor_input, sample.forward_input)
            pairs.append(tuple(Call(tuple(item.args), dict(item.kwargs)) for item in inputs))
    names = tuple(layer_options(name))
    for constructor, forward in pairs:
        yield from _built(name, dict(zip(names, constructor.args, strict=False)) | constructor.kwargs, forward)


def _built(name: str, options: dict[str, Any], forward: Call) -> Iterator[Call]:
    try:
        layer = catalog.resolve(name)(**copy.deepcopy(options))
    except (TypeError, ValueError, RuntimeError, AssertionError):
        return
    yield replace(forward, layer=layer, options=options)


def layer_options(name: str) -> dict[str, Any]:
    """The constructor's parameters in order, with `...` where there is no default."""
    layer = catalog.resolve(name)
    if issubclass(layer, torch.nn.RNNBase):
        # These take *args and pass them on to RNNBase.
        base = catalog.from_python(torch.nn.RNNBase.__init__, drop_first=True)
        options = [(option, base.defaults.get(option, ...)) for option in base.params[1:]]
        if layer is torch.nn.RNN:
            options.insert(3, ("nonlinearity", "tanh"))
        return {option: value for option, value in options if option != "proj_size" or layer is torch.nn.LSTM}
    signature = catalog.from_python(layer.__init__, drop_first=True)
    if signature.variadic:
        return {}
    return {option: signature.defaults.get(option, ...) for option in (*signature.params, *signature.keywords)}


def layer_weights(name: str, sample: Call) -> dict[str, str]:
    required = {option: sample.options[option] for option, value in layer_options(name).items() if value is ...}
    if "Fractional" in name:
        required["output_size"] = 1
    layer = catalog.resolve(name)(**required)
    held: dict[str, Iterable[tuple[str, Tensor]]] = {
        "parameter": layer.named_parameters(),
        "buffer": layer.named_buffers(),
    }
    return {key: kind for kind, tensors in held.items() for key, _ in tensors}
