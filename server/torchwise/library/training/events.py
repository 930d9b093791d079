"""What the models of optimizers, scalers, schedulers and trainers tell the rules."""

from __future__ import annotations

from dataclasses import dataclass

from torchwise.engine.calls import Call
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Value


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


@dataclass
class StepReturned:
    """A Lightning module's `training_step` gives its result to the trainer."""

    module: Instance
    step: Place
    result: Value
