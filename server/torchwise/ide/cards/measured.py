"""Puts the measured table of ops into words. What the table does not know is left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import combinations, groupby

from torchwise.ide.markup import listed
from torchwise.library import table
from torchwise.library.table import Output, Row, Saved

_Case = tuple[tuple[str, ...], str | None]
"""The arguments that select a row, and what that row says."""

_EXCEPTIONS = {
    "strided": "an argument is not contiguous",
    "batched": "an argument has more than two dimensions",
    "padding": "`padding` is a string",
    "padding_mode": '`padding_mode` is not `"zeros"`',
}


def facts(name: str) -> dict[str, str]:
    """Markdown sentences by their label. Empty for a name that has no row."""
    rows = table.rows(name)
    if not any(row.outputs for row in rows):
        return {}
    wordings: dict[str, Callable[[Row], str | None]] = {
        "Result": _result,
        "dtype": _dtype,
        "One dtype for": _same_dtype,
        "Differentiable": _differentiable,
        "Saved for backward": _saves,
    }
    found = {label: _by_case([(row.requires, word(row)) for row in rows]) for label, word in wordings.items()}
    meetings = [row for row in rows if len(row.tensors) > 1 or row.device != "any"]
    found["Devices"] = _by_case([(row.requires, _devices(row)) for row in meetings])
    unprobed = list(dict.fromkeys(option for row in rows for option in row.unprobed))
    found["Not measured"] = f"calls that pass {listed(_codes(unprobed), 'or')}." if unprobed else ""
    return {label: text for label, text in found.items() if text}


def _by_case(cases: list[_Case]) -> str:
    """As in the table, the first case whose arguments are all given applies."""
    if not any(text for _, text in cases):
        return ""
    if len({text for _, text in cases}) == 1:
        return f"{cases[0][1]}."
    cases = _fewest(cases)
    while cases[-1][1] is None:
        cases.pop()
    sentences = []
    for text, alike in groupby(cases, key=lambda case: case[1]):
        conditions = [listed(_codes(given)) if given else "" for given, _ in alike]
        opening = f"With {', or with '.join(conditions)}" if all(conditions) else "Otherwise"
        sentences.append(f"{opening}: {text or 'not known'}.")
    return " ".join(sentences)


def _fewest(cases: list[_Case]) -> list[_Case]:
    calls = _subsets(cases)
    for index in range(len(cases)):
        fewer = cases[:index] + cases[index + 1 :]
        if all(_selected(fewer, given) == _selected(cases, given) for given in calls):
            return _fewest(fewer)
    return cases


def _subsets(cases: list[_Case]) -> list[set[str]]:
    options = {option for given, _ in cases for option in given}
    return [set(chosen) for count in range(len(options) + 1) for chosen in combinations(options, count)]


def _selected(cases: list[_Case], given: set[str]) -> str | None:
    return next((text for needed, text in cases if given.issuperset(needed)), None)


def _codes(names: Iterable[str]) -> list[str]:
    return [f"`{name}`" for name in names]


def _first(row: Row) -> str:
    if row.name.startswith("torch.Tensor."):
        return "this tensor"
    return f"`{row.params[0]}`" if row.params else "the first argument"


def _argument(row: Row, name: str) -> str:
    """A parameter, a layer's weight or a result, by the table's name for it."""
    if name.startswith("result"):
        return _field(row, int(name.removeprefix("result") or 0))
    return _first(row) if row.params[:1] == (name,) else f"`{name}`"


def _arguments(row: Row, names: Iterable[str], word: str = "and") -> str:
    return listed([_argument(row, name) for name in names], word)


def _field(row: Row, index: int) -> str:
    if row.returns != "tuple" or index >= len(row.outputs):
        return "the result"
    return f"`{row.outputs[index].name}`" if row.outputs[index].name else f"result `[{index}]`"


def _by_output(row: Row, word: Callable[[Output], str | None]) -> str | None:
    fields: dict[str | None, list[str]] = {}
    for index, output in enumerate(row.outputs):
        fields.setdefault(word(output), []).append(_field(row, index))
    if len(fields) == 1:
        return next(iter(fields))
    if len(fields) == 2 and all(fields) and len(next(iter(fields.values()))) == 1 and row.outputs[1].name is None:
        fields[list(fields)[1]] = ["the rest"]
    return "; ".join(f"for {listed(names)}, {text}" for text, names in fields.items() if text) or None


def _result(row: Row) -> str | None:
    def sharing(output: Output) -> str:
        first = _first(row)
        if output.alias == "self":
            return f"{first} itself, {'changed' if output.always_writes else 'which may be changed'} in place"
        return {
            "copy": "in new memory" if row.returns != "tensor" else "a new tensor that shares no memory",
            "view": f"a view that shares memory with {first}",
            "maybe": f"a tensor that may share memory with {first}",
        }[output.alias]

    text = _by_output(row, sharing)
    if row.returns == "other":
        return None
    if row.returns == "list":
        return f"several tensors, each {text}"
    if row.returns == "tuple":
        names = [output.name for output in row.outputs if output.name]
        kind = f"a tuple `({', '.join(names)})`" if names else f"a tuple of {len(row.outputs)}"
        return f"{kind} {text}" if text == "in new memory" else f"{kind}; {text}"
    return text


def _dtype(row: Row) -> str | None:
    def rule(output: Output) -> str | None:
        if output.dtype == "unknown":
            return f"that of {_argument(row, output.dtype_of)}" if output.dtype_of else None
        source = "promoted from the arguments" if len(row.tensors) > 1 else f"that of {_first(row)}"
        rules = {
            "same": f"that of {_first(row)}",
            "promote": "promoted from the arguments",
            "float": f"{source}, but integers give the default float type",
            "sum": f"that of {_first(row)}, but integers and bool give `int64`",
        }
        return rules.get(output.dtype, f"`{output.dtype}`")

    return _by_output(row, rule)


def _same_dtype(row: Row) -> str | None:
    return f"{_arguments(row, row.same_dtype)}, outside autocast" if len(row.same_dtype) > 1 else None


def _differentiable(row: Row) -> str | None:
    text = _by_output(row, lambda output: {True: "yes", False: "no", None: None}[output.differentiable])
    if row.no_grad_from and any(output.differentiable for output in row.outputs):
        return f"{text}, but not with respect to {_arguments(row, row.no_grad_from, 'or')}"
    return text


def _saves(row: Row) -> str | None:
    if not any(output.differentiable for output in row.outputs) and not row.saves:
        return None
    if not row.saves:
        return "no argument or result"
    groups: dict[str, dict[str, None]] = {}
    for saved in sorted(row.saves, key=lambda saved: not saved.certain):
        groups.setdefault(_condition(row, saved), {})[saved.what] = None
    return "; ".join(f"{_arguments(row, names)}{condition}" for condition, names in groups.items())


def _condition(row: Row, saved: Saved) -> str:
    if not saved.certain and not saved.unless:
        return " on some back ends" if saved.by_backend else " on some calls"
    sources = {source for other in row.saves for source in other.when} | set(row.tensors)
    is_plain = set(saved.when) >= sources - set(row.no_grad_from)
    text = "" if is_plain else f" if {_arguments(row, saved.when, 'or')} requires grad"
    if saved.unless:
        text += f" (not always where {listed([_EXCEPTIONS[reason] for reason in saved.unless], 'or')})"
    return text


def _devices(row: Row) -> str | None:
    if row.device == "unknown":
        return None
    if row.device == "any":
        return "the arguments may be on different devices"
    text = "all tensors must be on one device"
    if row.device == "elementwise":
        text += ", but a 0-dim input may stay on the CPU"
    return f"{text} (not established for {_arguments(row, row.free_devices, 'or')})" if row.free_devices else text
