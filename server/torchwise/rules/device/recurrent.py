"""What the rules about cuDNN's recurrent layers share."""

from __future__ import annotations

from torchwise.library.facts.device import Device
from torchwise.library.ops.op import Op
from torchwise.project import reads
from torchwise.rules.device.blame import is_meant_for_gpus
from torchwise.rules.rule import Judge

_TURNS_OFF = r"cudnn\.enabled\b[^=\n]*=(?!\s*True)|cudnn\.flags\(|set_cudnn_enabled"


def cudnn_device(op: Op, judge: Judge) -> Device | None:
    """For a call of an RNN, LSTM or GRU: the device of its weights, if cuDNN is likely to run it."""
    weights = op.tensor("weight") if op.name in ("rnn", "lstm", "gru") and op.layer is not None else None
    device = weights.facts.device if weights else None
    if device is None or not (device.kind == "cuda" or (device.follows and is_meant_for_gpus(device, judge.it))):
        return None
    return None if judge.it.reads.ask(reads.project_matches, _TURNS_OFF) else device
