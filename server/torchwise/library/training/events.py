"""What the models of optimizers, scalers and schedulers tell the rules."""

from __future__ import annotations

from dataclasses import dataclass

from torchwise.engine.calls import Call
from torchwise.engine.instances import Instance


@dataclass
class ParametersGiven:
    """An optimizer has been built, or has got another group. The call starts with the optimizer."""

    optimizer: Instance
    call: Call
    is_group: bool


@dataclass
class HandedOver:
    """An optimizer, scaler or scheduler reaches code that is not analysed."""

    subject: Instance
