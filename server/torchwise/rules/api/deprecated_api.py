"""A function or keyword is deprecated in the project's release of torch or torchvision.

It still works, most often with a warning, and may go in a later release. Advice follows the installed torch, or the
`torch-version` setting: `torch.cuda.amp` is reported only from 2.4 on. `Variable`, which is harmless, is a hint.

Among those covered: `torch.cuda.amp`, `register_backward_hook`, `F.upsample`, initialisers and `clip_grad_norm`
without their underscore, `size_average` and `reduce`, `volatile`, softmax without `dim`, activation checkpoints
without `use_reentrant`, `meshgrid` without `indexing`, `torch.tensor` of a tensor, and torchvision's `pretrained`.

## Bad

```python
import torch

with torch.cuda.amp.autocast(enabled=False):
    total = torch.ones(3).sum()
```

## Good

```python
import torch

with torch.amp.autocast("cuda", enabled=False):
    total = torch.ones(3).sum()
```

## Fix

A fix is safe where the successor does exactly the same. It is not for `register_full_backward_hook`, which reports
other gradients, for `autocast`, which inherits the dtype of an enclosing block, for `use_reentrant=False`, for
`weights="DEFAULT"`, which may be newer weights, or for dropping `Variable`, which also detaches.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.events import Called
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, TRUE, constant
from torchwise.engine.values import is_none
from torchwise.library.api import changes, names
from torchwise.library.api.version import Version, torch_version
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.api import uses
from torchwise.rules.finding import Edit, Fix, Severity
from torchwise.rules.rule import INFORMATION, Judge, Report, Rule

RULE = Rule("TW903", "deprecated-api", __doc__)
_SOFTMAXES = {
    **{f"torch.nn.functional.{name}": 1 for name in ("softmax", "log_softmax", "softmin")},
    **{f"torch.nn.{name}": 0 for name in ("Softmax", "LogSoftmax", "Softmin")},
}
"""With the position of `dim`."""
_OLD_ARGUMENTS = {"Variable", "checkpoint", "tensor", "meshgrid", "add", "add_"}
_WATCHED = changes.last_names(changes.DEPRECATED) | _OLD_ARGUMENTS | {name.rpartition(".")[2] for name in _SOFTMAXES}
_KEYWORDS = frozenset({"size_average", "reduce", "pretrained", "verbose"})
_TORCHVISION_WEIGHTS = (1, 12)
"""The release of torch that torchvision 0.13, which brought `weights=`, goes with."""


@RULE.on(Called, lambda topic: topic.name in _WATCHED or topic.has_keywords)
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    call, name = event.call, syntax.last_name(event.call.at)
    if name not in _WATCHED and _KEYWORDS.isdisjoint(call.kwargs):
        return
    if (name == "tensor" and not isinstance(call.get(0), Tensor)) or (name in ("add", "add_") and len(call.args) != 2):
        return
    api = uses.called_name(judge.it, event)
    if api is not None and api.startswith("torch"):
        yield from (report for report in _judge(api, call, torch_version(judge.it)) if not syntax.is_probed(call.at))


def _judge(api: str, call: Call, version: Version) -> Iterator[Report]:
    change = changes.DEPRECATED.get(api)
    if change is not None and version >= change.since:
        shown = api.replace("torch.nn.Module.", "")
        yield _report(f"`{shown}` is deprecated. Use {change.advice}.", call.at, _successor(api, change, call.at))
    elif api == "torch.autograd.Variable":
        yield _variable(call)
    else:
        yield from _arguments(api, call, version)


def _report(message: str, at: Place, fix: Fix | None, severity: Severity = INFORMATION) -> Report:
    return Report(severity, message, at, fixes=[fix], raises=False, is_intrinsic=True)


def _successor(api: str, change: changes.Change, at: Place) -> Fix | None:
    name = api.rpartition(".")[2]
    if change.renamed:
        return edits.fix(f"Use `{change.renamed}`", edits.rename(at, change.renamed), safe=True)
    if name == "register_backward_hook":
        full = "register_full_backward_hook"
        return edits.fix(f"Use `{full}`", edits.rename(at, full), safe=False)
    torch, node = syntax.spelling(at, "torch"), at.node
    if name not in ("autocast", "GradScaler") or torch is None or not isinstance(node, ast.Call):
        return None
    if name == "autocast" and node.args and (len(node.args) > 1 or isinstance(node.args[0], ast.Starred)):
        return None
    device, function = f'"{api.split(".")[1]}"', at.to(node.func)
    opening = edits.end(function)._replace(end_column=edits.end(function).column + 1)
    if at.file.text(opening) != "(":
        return None
    is_broken = at.file.document.line_text(opening.line)[opening.end_column :].strip() == ""
    comma = ("," if is_broken else ", ") if node.args or node.keywords else ""
    changed = [*edits.replace(function, f"{torch}.amp.{name}"), Edit(opening, f"({device}{comma}")]
    if name == "autocast" and node.args:
        changed[1] = Edit(opening, f"({device}, enabled=")
    # Without `dtype`, the successor takes that of an enclosing block, where the old one went back to float16.
    return edits.fix(f"Use `torch.amp.{name}`", changed, safe=name == "GradScaler")


def _variable(call: Call) -> Report:
    at = call.at
    if constant(call.kwargs.get("volatile")):
        message = "`volatile` has no effect, so this still records gradients. Use `with torch.no_grad():`."
        return _report(message, at, None)
    data, flag = syntax.argument(at, 0, "data"), syntax.argument(at, 1, "requires_grad")
    fix = None
    if data is not None and "#" not in at.text and len(call.values()) == 1 + (flag is not None):
        is_atom = isinstance(data.node, edits.ATOMS)
        text = data.text if is_atom else f"({data.text})"
        given = call.get(0, "data")
        if not isinstance(given, Tensor) or given.grad.requires is not False or flag is not None:
            text += ".detach()"
        if flag is not None and flag.text != "False":
            text += ".requires_grad_()" if flag.text == "True" else f".requires_grad_({flag.text})"
        fix = edits.fix("Drop `Variable`", edits.replace(at, text), safe=False)
    return _report("`Variable` is no longer needed: it returns a plain, detached tensor.", at, fix, Severity.HINT)


def _arguments(api: str, call: Call, version: Version) -> Iterator[Report]:
    at = call.at
    if api.startswith("torchvision.models.") and "pretrained" in call.kwargs and version >= _TORCHVISION_WEIGHTS:
        yield _report("torchvision's `pretrained` is deprecated. Use `weights`.", at, _weights(call))
    elif api.startswith("torch.optim.lr_scheduler.") and "verbose" in call.kwargs:
        if changes.SCHEDULER_VERBOSE_DEPRECATED <= version < changes.SCHEDULER_VERBOSE_REMOVED:
            yield _report("A scheduler's `verbose` is deprecated. Print `get_last_lr()` instead.", at, None)
    elif "size_average" in (names.keywords(api) or ()):
        if any(not is_none(call.kwargs.get(name, NONE)) for name in ("size_average", "reduce")):
            yield _report("`size_average` and `reduce` are deprecated. Use `reduction`.", at, _reduction(call))
    elif call.partial:
        return
    elif api in _SOFTMAXES and call.get(_SOFTMAXES[api], "dim") is None:
        message = "Leaving out `dim` is deprecated. torch picks 0 for an input of 0, 1 or 3 axes, and 1 otherwise."
        yield _report(message, at, _dimension(call) if _SOFTMAXES[api] else None)
    elif api == "torch.tensor" and isinstance(call.get(0), Tensor):
        message = "`torch.tensor` of a tensor warns. Use `.detach().clone()`."
        data = syntax.argument(at, 0, "data") if len(call.values()) == 1 else None
        is_atom = data is not None and isinstance(data.node, edits.ATOMS) and "#" not in at.text
        copy = edits.replace(at, f"{data.text}.detach().clone()") if data and is_atom else None
        yield _report(message, at, edits.fix("Use `.detach().clone()`", copy, safe=False))
    elif api == "torch.meshgrid" and "indexing" not in call.kwargs and version >= (1, 11):
        fix = edits.fix('Pass `indexing="ij"`', edits.set_keyword(at, "indexing", '"ij"'), safe=True)
        yield _report('Leaving out `indexing` is deprecated. Pass `indexing="ij"` to keep the result.', at, fix)
    elif api in ("torch.Tensor.add", "torch.Tensor.add_") and len(call.args) == 2:
        yield _report("The factor as first argument is deprecated. Use `add(other, alpha=factor)`.", at, _alpha(at))
    elif api == "torch.utils.checkpoint.checkpoint" and "use_reentrant" not in call.kwargs and version >= (2, 1):
        fix = edits.fix("Pass `use_reentrant=False`", edits.set_keyword(at, "use_reentrant", "False"), safe=False)
        yield _report("Leaving out `use_reentrant` is deprecated. Pass `use_reentrant=False`.", at, fix)


def _alpha(at: Place) -> Fix | None:
    factor, other = (syntax.argument(at, position, "") for position in range(2))
    if factor is None or other is None:
        return None
    swapped = [*edits.replace(factor, other.text), *edits.replace(other, f"alpha={factor.text}")]
    return edits.fix("Pass the factor as `alpha`", swapped, safe=True)


def _weights(call: Call) -> Fix | None:
    written, given = syntax.keyword(call.at, "pretrained"), syntax.argument(call.at, None, "pretrained")
    if written is None or given is None or "weights" in call.kwargs or isinstance(given.node, ast.IfExp):
        return None
    text = {"False": "None", "True": '"DEFAULT"'}.get(given.text, f'"DEFAULT" if {given.text} else None')
    return edits.fix(f"Pass `weights={text}`", edits.replace(written, f"weights={text}"), safe=text == "None")


def _reduction(call: Call) -> Fix | None:
    written = [at for name in ("size_average", "reduce") if (at := syntax.keyword(call.at, name))]
    is_literal = all(at.text.endswith(("True", "False")) for at in written)
    if len(written) != 1 or not is_literal or "reduction" in call.kwargs or call.partial:
        return None
    averages, reduces = (call.kwargs.get(name, TRUE) for name in ("size_average", "reduce"))
    mode = "none" if not constant(reduces) else "mean" if constant(averages) else "sum"
    return edits.fix(f'Pass `reduction="{mode}"`', edits.replace(written[0], f'reduction="{mode}"'), safe=True)


def _dimension(call: Call) -> Fix | None:
    given = call.get(0, "input")
    rank = given.shape.rank if isinstance(given, Tensor) else None
    if rank is None:
        return None
    dim = 0 if rank in (0, 1, 3) else 1
    return edits.fix(f"Pass `dim={dim}`", edits.set_keyword(call.at, "dim", str(dim)), safe=False)
