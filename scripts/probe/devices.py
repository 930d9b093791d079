"""Device rules, derived without a GPU from the aten ops in which two arguments meet."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torchgen
import yaml
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from probe.calls import Call, is_plain, tensors_in

# Ops that check devices in their own code, or that stand on the CPU for a CUDA kernel that checks.
CHECKED_BY_HAND = {
    **dict.fromkeys(("convolution", "embedding", "stack", "binary_cross_entropy", "mkldnn_rnn_layer"), "strict"),
    "_scaled_dot_product_flash_attention_for_cpu": "strict",
    **dict.fromkeys(("mse_loss", "smooth_l1_loss", "where", "masked_fill", "index_put"), "elementwise"),
    "binary_cross_entropy_with_logits": "elementwise",
    **dict.fromkeys(("copy", "fill", "index", "_ctc_loss"), "any"),
}
# Callables that move an argument, read only its metadata, or check devices before they decompose.
KNOWN_RULES = {
    **dict.fromkeys(("copy", "fill", "to", "type_as", "new_tensor", "module_load", "ctc_loss", "CTCLoss"), "any"),
    **dict.fromkeys(("view_as", "expand_as", "reshape_as", "is_same_size", "result_type"), "any"),
    **dict.fromkeys(("RNN", "LSTM", "GRU", "meshgrid", "block_diag"), "strict"),
    "scaled_dot_product_attention": "elementwise",
}
# Where a real GPU did otherwise than the trace suggests: the rule, and the parameters that it leaves alone.
MEASURED = {
    **dict.fromkeys(("index_fill", "masked_fill"), ("strict", ["value"])),
    **dict.fromkeys(("mse_loss", "MSELoss", "smooth_l1_loss", "SmoothL1Loss"), ("strict", ["weight"])),
    "allclose": ("elementwise", []),
    "bernoulli": ("any", []),
    "cdist": ("strict", []),
    "conv_tbc": ("strict", ["bias"]),
}
COMPOSITES = (
    torch._C.DispatchKey.CompositeExplicitAutograd,
    torch._C.DispatchKey.CompositeExplicitAutogradNonFunctional,
)
Label = tuple[str, int]
"""An argument's name, and a position among its tensors."""


@cache
def _declarations() -> dict[str, dict[str, Any]]:
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    # Only a comment tells the kernels that leave the check to TensorIterator from those that make none.
    text = re.sub(
        r"device_check: NoCheck +# *TensorIterator.*", "device_check: TensorIterator", path.read_text("utf-8")
    )
    entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {entry["func"].partition("(")[0]: entry for entry in entries}


def op_rule(op: Any) -> str:
    name = op.name().removeprefix("aten::")
    if rule := CHECKED_BY_HAND.get(name.partition(".")[0].removesuffix("_")):
        return rule
    entry = _declarations().get(name, {})
    keys = {key.strip() for keys in entry.get("dispatch", {}) for key in keys.split(",")}
    if "CUDA" not in keys and "structured_delegate" not in entry:
        return "unknown"
    if entry.get("device_check") == "TensorIterator":
        return "elementwise"
    if entry.get("device_check") != "NoCheck":
        return "strict"
    # In-place forms often lack the tag of the op that they mirror.
    functional = _declarations().get(name.replace("_.", ".").removesuffix("_"), {})
    return "elementwise" if "pointwise" in str([entry.get("tags"), functional.get("tags")]) else "unknown"


class _Meetings(TorchDispatchMode):
    """Follows which argument each intermediate tensor takes its device from."""

    def __init__(self, tensors: dict[str, list[Tensor]]) -> None:
        super().__init__()
        self.ranks = {(name, i): t.dim() for name, found in tensors.items() for i, t in enumerate(found)}
        self.labels = {id(t): (t, (name, i)) for name, found in tensors.items() for i, t in enumerate(found)}
        self.edges: list[tuple[str, set[Label]]] = []
        self.moved: set[str] = set()
        self.inside: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        checked = [args[0], args[2]] if op.name().startswith("aten::index_put") else [*args, kwargs.get("attn_mask")]
        known = [self.labels[id(t)] for t in tensors_in(checked) if id(t) in self.labels]
        rule = op_rule(op) if len({label for _, label in known}) > 1 else "any"
        if rule == "unknown" and op not in self.inside:
            for key in COMPOSITES:
                # Calling a kernel that does not exist crashes the process.
                if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
                    self.inside.append(op)
                    with self:
                        result = op._op_dk(key, *args, **kwargs)
                    self.inside.pop()
                    return result
        if rule == "elementwise":
            # An argument that has been reduced to 0-dim on the way may stay on the CPU.
            known = [(t, label) for t, label in known if t.dim() or not self.ranks[label]] or known
        if rule in ("strict", "elementwise"):
            self.edges.append((rule, {label for _, label in known}))
        result = op(*args, **kwargs)
        if known and op is torch.ops.aten._to_copy.default and result.device != args[0].device:
            self.moved.add(known[0][1][0])
        if known:
            label = next((label for t, label in known if t.dim()), known[0][1])
            for tensor in tensors_in(result):
                self.labels.setdefault(id(tensor), (tensor, label))
        return result


def _trace(function: Any, sample: Call) -> _Meetings:
    tensors = sample.tensors()
    if sample.layer is not None:
        tensors.pop("bias", None)
        own = [*sample.layer.parameters(), *sample.layer.buffers()]
        tensors["weight"] = own[:1]
    meetings = _Meetings(tensors)
    if sample.layer is not None:
        meetings.labels |= {id(t): (t, ("weight", 0)) for t in own}
    # Grad stays on: without it, attention layers take a fused path.
    with suppress(Exception), meetings:
        sample.run(function)
    return meetings


def _largest_group(meetings: _Meetings, rules: tuple[str, ...]) -> set[Label]:
    groups = [{label} for label in meetings.ranks]
    for rule, labels in meetings.edges:
        if rule in rules and labels:
            merged = set().union(*(group for group in groups if group & labels))
            groups = [merged if group & labels else group for group in groups]
    return max(groups, key=len)


def _moved(function: Any, sample: Call) -> set[str]:
    """Arguments that the op moves to another's device. On the CPU alone, such a move leaves no trace."""
    moved: set[str] = set()
    if sample.layer is None:
        for elsewhere in sample.tensors():
            variant = sample.map(lambda name, t, elsewhere=elsewhere: t.to("meta") if name == elsewhere else t.clone())
            meetings = _trace(function, variant)
            moved |= {name for name in meetings.moved if meetings.ranks[name, 0]}
    return moved


def device_rule(base: str, function: Any, samples: list[Call], params: tuple[str, ...]) -> tuple[str, list[str]]:
    """The rule, and the parameters that it leaves alone."""
    if base in KNOWN_RULES:
        return KNOWN_RULES[base], []
    if base in MEASURED and len(params) > 1:
        return MEASURED[base][0], [name for name in MEASURED[base][1] if name in params]
    joined: set[str] = set()
    apart: set[str] = set()
    strict, traced = True, 0
    for sample in samples:
        if not all(is_plain(t) for tensors in sample.tensors().values() for t in tensors):
            continue
        if sample.layer is None and sum(map(len, sample.tensors().values())) < 2:
            continue
        meetings = _trace(function, sample.fresh())
        if len(meetings.ranks) < 2:
            continue
        traced += 1
        group = _largest_group(meetings, ("strict", "elementwise"))
        group = group if len(group) > 1 else set()
        if any(not meetings.ranks[label] for label in meetings.ranks.keys() - group):
            strict = False
        if not group and sum(map(bool, meetings.ranks.values())) < 2:
            continue
        joined |= {name for name, _ in group}
        apart |= {name for (name, i), rank in meetings.ranks.items() if rank and (name, i) not in group}
        strict &= group <= _largest_group(meetings, ("strict",))
        if traced <= 2:
            apart |= _moved(function, sample)
    if not traced:
        return ("any" if len(params) == 1 else "unknown"), []
    bound = joined - apart
    is_list = any(len(sample.tensors().get(name, ())) > 1 for sample in samples for name in bound)
    if len(bound) < 2 and not is_list:
        return "unknown", []
    return ("strict" if strict else "elementwise"), [name for name in params if name not in bound]
