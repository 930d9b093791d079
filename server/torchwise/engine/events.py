"""What the engine itself tells the rules."""

from __future__ import annotations

from dataclasses import dataclass

from torchwise.engine.functions import Function
from torchwise.engine.values import Call


@dataclass
class Invoked:
    """One of the user's functions is about to run."""

    function: Function
    call: Call
