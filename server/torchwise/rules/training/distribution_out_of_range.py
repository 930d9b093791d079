"""A distribution gets a layer's raw output where it needs probabilities or a positive scale.

The first argument of `Categorical` and `Bernoulli` is `probs`, not `logits`. torch raises `ValueError` as soon as one
value is negative, which may be well into a run. If all are, `Categorical` silently favours the lowest.
`torch.multinomial` and `torch.bernoulli` take probabilities too.

## Bad

```python
import torch
from torch.distributions import Categorical

policy = torch.nn.Linear(4, 64)
action = Categorical(policy(torch.ones(4))).sample()
```

## Good

```python
import torch
from torch.distributions import Categorical

policy = torch.nn.Linear(4, 64)
action = Categorical(logits=policy(torch.ones(4))).sample()
```

## Fix

Pass it as `logits`. It is not marked safe, because values that were all positive are read differently. A scale needs
`exp` or `softplus`, which only the author can choose between.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.rules import edits, syntax
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.training.outputs import UNBOUNDED, output_of
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW630", "distribution-out-of-range", __doc__)
_NEVER_NEGATIVE = {
    **{f"torch.distributions.{name}": (0, "probs") for name in ("Categorical", "OneHotCategorical", "Bernoulli")},
    **{f"torch.distributions.{name}": (1, "scale") for name in ("Normal", "Laplace")},
    **dict.fromkeys(("torch.multinomial", "torch.bernoulli"), (0, "input")),
}
_SIGNED = UNBOUNDED | {"log_softmax", "logsigmoid", "log_sigmoid", "tanh"}


@RULE.on(Called, to_api(*_NEVER_NEGATIVE))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    call, (position, name) = event.call, _NEVER_NEGATIVE[str(event.callee.api)]
    output, written = output_of(call.get(position, name)), syntax.argument(call.at, position, name)
    if output is None or output.name not in _SIGNED or written is None or judge.it.splits:
        return
    given = "a layer's raw output" if output.name in UNBOUNDED else f"the result of {output.name}"
    message = (
        f"{sentence(quoted(written, 'this'))} is {given} ({judge.line(output.at)}), but `{name}` cannot be negative."
    )
    keyword = syntax.keyword(call.at, name)
    changes = edits.rename_keyword(keyword, "logits") if keyword else edits.wrap(written, "logits=", "")
    fix = edits.fix("Pass it as `logits`", changes if name == "probs" and len(call.args) < 2 else None, safe=False)
    yield Report(WARNING, message, call.at, [(output.at, "The values come from here")], [fix], is_intrinsic=True)
