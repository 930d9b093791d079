"""A Transformers model's output is unpacked, used as a tensor, or asked for a field that it lacks.

Since Transformers 4, a model returns a kind of dict. Unpacking it gives its keys, so the error comes later and names
a `str`. A model that is told `return_dict=False` returns a tuple, and may be unpacked.

A bare encoder has no `logits`, a model with a head has no `last_hidden_state`, and `loss` is `None` without labels.
On the way in, a tokenizer's result has to be spread with `**`.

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
is needed. Neither is marked safe, as another field may be meant. Adding `**` is safe.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.events import AttributeRead
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.library.events import Applied, ModuleRan
from torchwise.library.others.pretrained import PRETRAINED, Encoding, class_of, made_by
from torchwise.library.unseen.inputs import is_loss
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import mentions
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW415", "model-output-misused", __doc__)
_OPTIONS = r"\b(?:return_dict|torchscript)\b"
_SET_ELSEWHERE = rf"""\.{_OPTIONS} *=[^=]|["']{_OPTIONS}["']"""
_HAS_LOGITS = ("Classification", "LM", "LMHeadModel")
_ENCODERS = "(?:Auto|Bert|Roberta|DistilBert|GPT2|ViT)"
_BARE = re.compile(f"{_ENCODERS}Model")
_WITH_HEAD = re.compile(rf"{_ENCODERS}(?:Model)?(?:For\w+Classification|ForMaskedLM|LMHeadModel)")
_INPUTS = frozenset({"input_ids", "attention_mask", "token_type_ids", "pixel_values"})
_FIELDS = ("logits", "loss", "last_hidden_state", "pooler_output")
_OF_TENSORS = ("argmax", "softmax", "shape", "size", "view", "squeeze", "mean", "detach", "cpu", "numpy", "backward")


def _runs(judge: Judge) -> dict[Value, tuple[Instance, Call]]:
    return judge.recall(RULE, dict)


@RULE.on(ModuleRan)
def _check_input(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    given = event.call.get(1) if event.module.is_a(PRETRAINED) else None
    if isinstance(given, Encoding) and (source := event.call.source(given)) and not judge.it.splits:
        is_alone = getattr(event.call.at.node, "args", None) == [source.node] and not event.call.kwargs
        fix = edits.fix("Spread it", edits.wrap(source, "**", "") if is_alone else None, safe=True)
        message = f"{sentence(quoted(source, 'this'))} holds all of a tokenizer's results, but stands for `input_ids`."
        yield Report(ERROR, message, source, [(given.at, "The tokenizer gives it here")], [fix])


@RULE.on(ModuleRan)
def _check_unpacked(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    if not event.module.is_a(PRETRAINED) or not isinstance(event.result, Symbolic):
        return
    _runs(judge)[event.result] = event.module, event.call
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
    has_config = syntax.keyword(model.at, "config") or ".from_pretrained(" not in model.at.code
    return mentions(it, call, _OPTIONS if has_config else _SET_ELSEWHERE)


@RULE.on(Applied)
def _check_operands(event: Applied, judge: Judge) -> Iterator[Report]:
    for operand in event.op.operands if not judge.it.splits else ():
        model = made_by(judge.it, operand.tensor)
        if model is not None and operand.source and not syntax.is_probed(operand.source):
            has_logits = class_of(model).endswith(_HAS_LOGITS) and not _may_give_tuple(
                judge.it, model, operand.tensor.at
            )
            fix = edits.fix("Take its logits", edits.suffix(operand.source, ".logits") if has_logits else None, False)
            name = sentence(quoted(operand.source, "this"))
            message = f"{name} is the output of a Transformers model, which holds tensors but is not one."
            made = operand.tensor.at
            yield Report(WARNING, message, operand.source, [(made, "The model returns it here")], [fix], made)


@RULE.on(AttributeRead, lambda topic: topic.subject is Symbolic and topic.name in (*_OF_TENSORS, *_FIELDS))
def _check_field(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    runs = _runs(judge)
    if event.owner not in runs or judge.it.splits or syntax.is_probed(event.at) or syntax.tests_around(event.at):
        return
    model, call = runs[event.owner]
    is_assigned = event.name in getattr(event.owner, "fields", ())
    if not is_assigned and (problem := _lack(judge.it, event.name, model, call, event.at)):
        notes = [(call.at, "The model returns it here"), (model.at, "The model is made here")]
        yield Report(WARNING, problem, event.at, notes, cause=call.at)


def _lack(it: Interpreter, name: str, model: Instance, call: Call, at: Place) -> str | None:
    if name in _OF_TENSORS:
        return f"The output of a Transformers model holds tensors but is not one, so it has no `{name}`."
    if name in ("logits", "loss") and _BARE.fullmatch(class_of(model)):
        return f"This model has no head, so its output has no `{name}`."
    if name in ("last_hidden_state", "pooler_output") and _WITH_HEAD.fullmatch(class_of(model)):
        return f"This model has a head, so its output has `logits` and no `{name}`."
    has_no_labels = not call.partial and len(call.args) <= 3 and _INPUTS.issuperset(call.kwargs)
    if name == "loss" and has_no_labels and _WITH_HEAD.fullmatch(class_of(model)) and is_loss(it, at):
        return "The model was given no `labels`, so its `loss` is `None`."
    return None
