"""What the dtype rules share."""

from __future__ import annotations

from torchwise.library.facts import dtypes
from torchwise.library.nn.stack import module_calls
from torchwise.library.ops.op import Op, Operand
from torchwise.rules import edits
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, Report
from torchwise.rules.wording import operand_name, sentence

_METHODS = {dtype: method for method, dtype in dtypes.CASTS.items()}


def cast(op: Op, operand: Operand, dtype: str, safe: bool = False) -> Fix | None:
    """Cast the operand where the user wrote it, which for a model's input is the outermost call."""
    source, stack = operand.source, module_calls(op.it)
    source = next((found for _, call in stack if (found := call.source(operand.tensor))), source)
    return edits.fix(f"Cast it to {dtype}", edits.suffix(source, f".{_METHODS[dtype]}()"), safe)


def wrong_dtype(op: Op, operand: Operand, needs: str, dtype: str) -> Report:
    facts = operand.tensor.facts
    found = "a float" if facts.dtype == dtypes.SOME_FLOAT else facts.dtype
    message = f"{sentence(operand_name(op, operand))} is {found}, but {needs}."
    calls = [(call.at, "It is passed in here") for _, call in module_calls(op.it)[:1]]
    return Report(
        ERROR,
        message,
        op.at,
        [(facts.dtype_at, f"It becomes {found} here"), *calls],
        [cast(op, operand, dtype)],
        facts.dtype_at,
    )
