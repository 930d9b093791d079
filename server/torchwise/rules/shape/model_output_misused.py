"""What a Transformers model returns is unpacked like a tuple, or used as a tensor.

Since Transformers 4, a model returns a kind of dict. Unpacking it gives its keys, so the error comes later and names
a `str`. A model that is told `return_dict=False` returns a tuple, and may be unpacked.

## Bad

```python
import torch
from transformers import AutoModel

encoder = AutoModel.from_pretrained("google-bert/bert-base-uncased")
states, pooled = encoder(torch.tensor([[101, 102]]))
print(pooled.shape)
```

## Good

```python
import torch
from transformers import AutoModel

encoder = AutoModel.from_pretrained("google-bert/bert-base-uncased")
states, pooled = encoder(torch.tensor([[101, 102]])).to_tuple()
print(pooled.shape)
```

## Fix

An output that is unpacked gets `.to_tuple()`. That of a classifier or a language model gets `.logits` where a tensor
is needed. Neither is marked safe, as another field may be meant.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.library.events import Applied, ModuleRan
from torchwise.library.pretrained import PRETRAINED, made_by
from torchwise.rules import edits, syntax
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import mentions
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW415", "model-output-misused", __doc__)
_OPTIONS = r"\b(?:return_dict|torchscript)\b"
_SET_ELSEWHERE = rf"""\.{_OPTIONS} *=[^=]|["']{_OPTIONS}["']"""
_HAS_LOGITS = re.compile(r"(?:Classification|LM|LMHeadModel)\.from_pretrained\(")


@RULE.on(ModuleRan)
def _check_unpacked(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    if not event.module.is_a(PRETRAINED) or not isinstance(event.result, Symbolic):
        return
    used = syntax.handed_on(event.call.at)
    target = used.assigned_to
    is_unpacked = target is not None and isinstance(target.node, ast.Tuple | ast.List)
    if is_unpacked and not _may_give_tuple(judge.it, event.module, event.call.at):
        fix = edits.fix("Make it a tuple", edits.suffix(used, ".to_tuple()"), safe=False)
        message = "Since Transformers 4, a model returns a kind of dict, so this unpacks the names of its fields."
        yield Report(WARNING, message, used, [(event.module.at, "The model is loaded here")], [fix])


def _may_give_tuple(it: Interpreter, model: Instance, call: Place) -> bool:
    if re.search(_OPTIONS, f"{call.code} {model.at.code}") or syntax.is_probed(call):
        return True
    return mentions(it, call, _OPTIONS if syntax.keyword(model.at, "config") else _SET_ELSEWHERE)


@RULE.on(Applied)
def _check_operands(event: Applied, judge: Judge) -> Iterator[Report]:
    for operand in event.op.operands if not judge.it.splits else ():
        model = made_by(judge.it, operand.tensor)
        if model is not None and operand.source and not syntax.is_probed(operand.source):
            has_logits = _HAS_LOGITS.search(model.at.code) and not _may_give_tuple(judge.it, model, operand.tensor.at)
            fix = edits.fix("Take its logits", edits.suffix(operand.source, ".logits") if has_logits else None, False)
            name = sentence(quoted(operand.source, "this"))
            message = f"{name} is the output of a Transformers model, which holds tensors but is not one."
            yield Report(WARNING, message, operand.source, [(operand.tensor.at, "The model returns it here")], [fix])
