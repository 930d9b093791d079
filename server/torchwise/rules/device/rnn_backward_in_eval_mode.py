"""Backward goes through an RNN, LSTM or GRU that ran in eval mode on a GPU.

cuDNN keeps nothing for backward in eval mode, so torch raises "cudnn RNN backward can only be called in training
mode". The CPU allows it. The usual causes are a validation that nothing follows with `train()`, and a gradient that is
taken through a frozen model. A project that can turn cuDNN off is not reported.

## Bad

```python
import torch

encoder = torch.nn.GRU(4, 8).cuda()
encoder.eval()
encoder(torch.randn(5, 2, 4).cuda())[0].sum().backward()
```

## Good

```python
import torch

encoder = torch.nn.GRU(4, 8).cuda()
encoder.train()
encoder(torch.randn(5, 2, 4).cuda())[0].sum().backward()
```

## Fix

There is no automatic fix. Call `train()` before the forward pass. To keep dropout off, call it on the recurrent layer
alone, or run the pass under `torch.backends.cudnn.flags(enabled=False)`.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.place import Place
from torchwise.engine.values import leaves
from torchwise.library.events import Backward, Tracked
from torchwise.library.facts.graph import Node, walk
from torchwise.library.tensor import Tensor
from torchwise.rules.device.recurrent import cudnn_device
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW120", "rnn-backward-in-eval-mode", __doc__)


def _in_eval_mode(judge: Judge) -> dict[Node, tuple[Place, bool]]:
    """Each such run of a layer, with its place and whether it was certainly on a GPU."""
    return judge.recall(RULE, dict)


@RULE.on(Tracked)
def _note_run(event: Tracked, judge: Judge) -> None:
    op = event.op
    if op.is_training is False and (device := cudnn_device(op, judge)):
        _in_eval_mode(judge)[event.node] = op.at, device.is_gpu


def _leads_to_inputs(node: Node, call: Call) -> bool:
    """Whether `autograd.grad` has to pass through the node."""
    inputs = {leaf.grad.node for leaf in leaves(call.arg(1, "inputs")) if isinstance(leaf, Tensor)}
    return any(earlier in inputs for earlier, _ in walk(node, {}) if earlier is not node)


@RULE.on(Backward)
def _check(event: Backward, judge: Judge) -> Iterator[Report]:
    runs = _in_eval_mode(judge)
    call = event.call
    for node, conditions in event.nodes if runs else ():
        if node in runs and call is not None and (event.is_whole or _leads_to_inputs(node, call)):
            at, is_on_gpu = runs[node]
            message = (
                f"{sentence(callee(at, 'a recurrent layer'))} ran in eval mode ({judge.line(at)}), "
                "so on a GPU cuDNN refuses this backward pass."
            )
            severity = ERROR if is_on_gpu and not conditions and not event.root.grad.assumed else WARNING
            yield Report(severity, message, event.at, [(at, "This runs in eval mode")])
            return
