"""An optimizer gets an option that it refuses, or lacks one that it needs.

A learning rate that is read from a command line or a YAML file is easily a string. `betas` is a pair, and since torch
2.6 Adam takes no integer in it, such as the 0 of many GANs. Nesterov momentum needs a `momentum`, and `LBFGS`
evaluates the loss itself, so its `step` needs a closure. Adam and most others refuse the gradient of an embedding with
`sparse=True`. That is a warning, as a tied layer can make it dense.

## Bad

```python
import torch

optimizer = torch.optim.SGD(torch.nn.Linear(4, 2).parameters(), lr=0.1, nesterov=True)
```

## Good

```python
import torch

optimizer = torch.optim.SGD(torch.nn.Linear(4, 2).parameters(), lr=0.1, momentum=0.9, nesterov=True)
```

## Fix

A string or an integer is made a float, which is safe because the call could only raise before. Only the author can
choose the other values.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.events import Called
from torchwise.engine.heap import entries
from torchwise.engine.instances import Instance
from torchwise.engine.scalars import Const, Plain, constant
from torchwise.engine.sequences import Ordered
from torchwise.library.api.changes import FLOAT_BETAS
from torchwise.library.api.version import spell, torch_version
from torchwise.library.optim import HELD, OPTIMIZER
from torchwise.library.tensor import HAS_GRAD
from torchwise.library.training.events import ParametersGiven
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, named
from torchwise.rules.surroundings import mentions
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW629", "invalid-optimizer-option", __doc__)
ONLY_DENSE = frozenset({"Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Adadelta", "ASGD", "Rprop"})
_FLOAT_BETAS = ("torch.optim.Adam", "torch.optim.AdamW")


def _problem(api: str, call: Call) -> str | None:
    rate, betas = constant(call.get(2, "lr")), call.kwargs.get("betas")
    if isinstance(rate, int | float) and rate < 0:
        return f"The learning rate cannot be negative, as {rate} is."
    if isinstance(betas, Plain) and betas.kind in ("int", "float"):
        return "`betas` must be a pair, such as `(0.9, 0.999)`."
    if api.endswith(".SGD") and constant(call.kwargs.get("nesterov")) is True and not call.partial:
        momentum, dampening = call.get(3, "momentum"), call.get(4, "dampening")
        if momentum is None or constant(momentum) == 0 or (isinstance(dampening, Const) and dampening.value):
            return "`nesterov=True` needs a `momentum` above 0, and no `dampening`."
    return None


@RULE.on(ParametersGiven)
def _check_options(event: ParametersGiven, judge: Judge) -> Iterator[Report]:
    call, api = event.call, event.optimizer.cls.api
    if event.is_group or api in (None, OPTIMIZER) or judge.it.splits or syntax.is_probed(call.at):
        return
    for position, name in ((2, "lr"), (None, "weight_decay")):
        value = call.get(position, name)
        if isinstance(value, Const) and isinstance(value.value, str) and (written := call.source(value)):
            fix = edits.fix("Convert it with `float`", edits.wrap(written, "float(", ")"), safe=True)
            message = f"{sentence(quoted(written, 'this'))} is a string, but `{name}` must be a number."
            yield Report(ERROR, message, written, fixes=[fix])
    if problem := _problem(str(api), call):
        yield Report(ERROR, problem, call.at)


@RULE.on(ParametersGiven)
def _check_betas(event: ParametersGiven, judge: Judge) -> Iterator[Report]:
    call, betas = event.call, event.call.get(3, "betas")
    if event.is_group or event.optimizer.cls.api not in _FLOAT_BETAS or not isinstance(betas, Ordered):
        return
    written = call.source(betas)
    nodes = getattr(written and written.node, "elts", ())
    if written is None or torch_version(judge.it) < FLOAT_BETAS or judge.it.splits or syntax.is_probed(call.at):
        return
    for position, beta in enumerate(betas.items.values):
        if type(constant(beta)) is int:
            place = written.to(nodes[position]) if len(nodes) == len(betas.items.values) else None
            is_literal = place is not None and place.text.isdecimal()
            changes = place and (
                edits.replace(place, f"{place.text}.0") if is_literal else edits.wrap(place, "float(", ")")
            )
            message = (
                f"Since torch {spell(FLOAT_BETAS)}, both `betas` must be floats, but {constant(beta)} is an integer."
            )
            yield Report(ERROR, message, place or written, fixes=[edits.fix("Make it a float", changes, safe=True)])


@RULE.on(Called, named("step"))
def _check_closure(event: Called, judge: Judge) -> Iterator[Report]:
    optimizer, call = getattr(event.callee, "receiver", None), event.call
    is_lbfgs = isinstance(optimizer, Instance) and optimizer.cls.api == "torch.optim.LBFGS"
    if is_lbfgs and not call.values() and not call.partial and not judge.it.splits and not judge.it.is_dispatching:
        yield Report(ERROR, "`LBFGS` computes the loss itself, so `step` needs a closure that returns it.", call.at)


@RULE.on(Called, named("step"))
def _check_sparse(event: Called, judge: Judge) -> Iterator[Report]:
    optimizer = getattr(event.callee, "receiver", None)
    name = (optimizer.cls.api or "").rpartition(".")[2] if isinstance(optimizer, Instance) else ""
    for weight in entries(optimizer, HELD) if isinstance(optimizer, Instance) and name in ONLY_DENSE else ():
        flag = syntax.argument(weight.at, None, "sparse") if HAS_GRAD in weight.fields else None
        if flag is not None and flag.code == "True" and syntax.last_name(weight.at).startswith("Embedding"):
            if mentions(judge.it, event.call.at, r"\.to_dense\("):
                return
            message = f"`{name}` takes no sparse gradients. Give this embedding to `SparseAdam`, `Adagrad` or `SGD`."
            yield Report(WARNING, message, event.call.at, [(flag, "This makes its gradient sparse")])
