"""The requests that go on to debugpy's engine. An ill-formed one can end the engine, so each is checked first."""

from __future__ import annotations

from typing import Any

_Shape = dict[str, Any]
"""By name, a type, a shape, or a list of one of those. A name that ends in `?` is optional."""

_THREAD: _Shape = {"threadId": int}
_CONDITIONS: _Shape = {"condition?": str, "hitCondition?": str, "logMessage?": str}
RELAYED: dict[str, _Shape] = {
    **dict.fromkeys(("configurationDone", "setExceptionBreakpoints", "threads"), {}),
    **dict.fromkeys(("continue", "exceptionInfo", "next", "pause", "stepIn", "stepOut"), _THREAD),
    "completions": {"text": str, "column": int, "line?": int, "frameId?": int},
    "evaluate": {"expression": str, "context?": str, "frameId?": int},
    "scopes": {"frameId": int},
    "setBreakpoints": {"source": {"path": str}, "breakpoints?": [{"line": int, **_CONDITIONS}]},
    "setExpression": {"expression": str, "value": str, "frameId?": int},
    "setFunctionBreakpoints": {"breakpoints": [{"name": str, **_CONDITIONS}]},
    "setVariable": {"variablesReference": int, "name": str, "value": str},
    "source": {"sourceReference": int},
    "stackTrace": {**_THREAD, "startFrame?": int, "levels?": int},
    "variables": {"variablesReference": int, "start?": int, "count?": int},
}
_KINDS = {int: "a whole number", str: "a string", dict: "an object", list: "a list"}


def argument_problem(command: str, arguments: object) -> str | None:
    problem = _misfit(arguments, RELAYED[command], "arguments")
    return problem and f"`{command}` needs {problem}."


def _misfit(value: Any, shape: Any, name: str) -> str | None:
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if type(value) is not kind:
        return f"`{name}` to be {_KINDS[kind]}"
    parts = []
    if kind is list:
        parts = [(item, shape[0], f"{name}[{index}]") for index, item in enumerate(value)]
    for key, inner in shape.items() if kind is dict else ():
        field = key.removesuffix("?")
        if field == key or value.get(field) is not None:
            parts.append((value.get(field), inner, f"{name}.{field}"))
    return next(filter(None, (_misfit(*part) for part in parts)), None)
