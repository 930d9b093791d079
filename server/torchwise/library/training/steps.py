"""The methods that a trainer calls: Lightning's steps, and those of a subclass of Transformers' `Trainer`."""

from __future__ import annotations

import re

from torchwise.engine.instances import Instance
from torchwise.engine.values import Value

_LIGHTNING_STEPS = ("training_step", "validation_step", "test_step", "predict_step")
_TRAINER = re.compile(r"transformers\.(?:trainer\w*\.)?(?:Seq2Seq)?Trainer")


def _unknown_bases(owner: Value | None) -> list[str]:
    return getattr(owner.cls, "unknown_bases", []) if isinstance(owner, Instance) else []


def is_lightning_module(owner: Value | None) -> bool:
    return any(base.endswith(".LightningModule") for base in _unknown_bases(owner))


def is_moved_by_trainer(owner: Value | None, method: str, position: int) -> bool:
    """Whether that parameter gets a batch which is already on the model's device."""
    if method in _LIGHTNING_STEPS:
        return position == 1 and is_lightning_module(owner)
    return method == "compute_loss" and position == 2 and any(map(_TRAINER.fullmatch, _unknown_bases(owner)))
