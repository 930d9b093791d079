"""What stands in for a statement that does not parse.

The stand-in forgets what the statement may assign or mutate, and nothing that it merely reads:
forgetting `self` or `x` while `self.` or `x.` is being typed would take away findings elsewhere.
"""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Collection, Iterable, Iterator

from torchwise.source.statements import syntax_error

BROKEN = "__torchwise_broken__"

_UNKNOWN = f"{BROKEN}()"
_STRING = re.compile(
    r'''(?:\b[rbfuRBFU]{1,2})?(?:"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?)'''
)
_NAME = r"[^\W\d]\w*"
_PATH = rf"(?<![\w.]){_NAME}(?:\.{_NAME})*"
_ASSIGNS = re.compile(r"(?:[-+*/%@&|^]|//|\*\*|<<|>>)?(?<![=!<>:])=(?!=)|(?:<<|>>)=")
_METHOD_CALL = re.compile(rf"({_PATH})(?:\[[^\]]*\])*\.({_NAME})\s*\(")
_MUTATORS = re.compile(
    r"[a-z]\w*[a-z0-9]_|register_\w+|add_module|append|extend|insert|update|setdefault|pop|remove|clear"
    r"|load_state_dict|backward|step|zero_grad|retain_grad"
)
_MODULE_MUTATORS = re.compile(r"to|cuda|cpu|half|float|double|bfloat16|type|train|eval|apply")
"""These change a Module but only read a tensor, so they count where the result is not used."""
_EFFECTS = {".__init__(": f"super().__init__(*{_UNKNOWN})", ".backward(": f"{_UNKNOWN}.backward()"}
"""Without these calls, later code would be blamed for lacking them."""


def statement_stand_in(code: str, imported: Collection[str]) -> str:
    """One line of Python for a broken simple statement. `imported` names are not variables."""
    code = _plain(code)
    first = code.split(" ", 1)[0]
    changed = list(_bound(code))
    if first in ("import", "from"):
        changed += re.findall(rf"(?:\bimport|,)\s*\(?\s*({_NAME})\b(?! as\b)", code) if first == "from" else ()
        return _forget(changed)
    outer = _outermost(code)
    assignments = list(_ASSIGNS.finditer(outer))
    if first == "del":
        changed += re.findall(_PATH, outer)
    elif assignments:
        changed += re.findall(_PATH, outer[: assignments[-1].start()].partition(":")[0])
    mutated = _usable(_mutated(code, imported, is_discarded=not assignments))
    handed_over = dict.fromkeys([*mutated, *(() if assignments else _given_for_effect(code))])
    parts = [f"{_UNKNOWN}({', '.join(handed_over)})"] if handed_over else []
    parts += [stand_in for text, stand_in in _EFFECTS.items() if text in code]
    parts.append(_forget([*changed, *mutated]))
    if first in ("return", "raise"):
        parts.append(f"{first} {_UNKNOWN}")
    return "; ".join(parts)


def _mutated(code: str, imported: Collection[str], is_discarded: bool) -> Iterator[str]:
    """The receivers of the methods that change an object."""
    for call in _METHOD_CALL.finditer(code):
        receiver, method = call[1], call[2]
        moves = is_discarded and call.start() == 0 and _MODULE_MUTATORS.fullmatch(method)
        if receiver.partition(".")[0] not in imported and (
            moves or (_MUTATORS.fullmatch(method) and receiver != "self")
        ):
            yield receiver


def _given_for_effect(code: str) -> list[str]:
    """`setup(model, ` and `nn.init.normal_(self.weight, ` may change what they are given."""
    callee = re.match(rf"({_NAME}|{_PATH}_)\s*\(", code)
    if not callee or keyword.iskeyword(callee[1]) or hasattr(builtins, callee[1]):
        return []
    return _usable(re.findall(rf"[(,=]\s*((?:self\.)?{_NAME})\s*(?=[,)]|$)", code))


def header_stand_in(code: str, kind: str) -> str:
    """A header of the same kind, so that the block under a broken one is still analysed."""
    code = _plain(code)
    bound = [name for name in _usable(_bound(code)) if "." not in name]
    condition = f"{BROKEN}({', '.join(f'({name} := {_UNKNOWN})' for name in bound)})"
    if kind in ("else", "try", "finally"):
        return f"{kind}:"
    if kind in ("def", "class"):
        return _definition(code, kind)
    if kind == "for":
        targets = _usable(re.findall(_PATH, re.split(r"\bin\b", code)[0]))
        return f"for {', '.join(targets) or '()'} in {condition}:"
    if kind == "with":
        return f"with {', '.join(f'{_UNKNOWN} as {name}' for name in bound) or _UNKNOWN}:"
    if kind == "except":
        return f"except {_UNKNOWN}{f' as {bound[0]}' if bound else ''}:"
    return f"case _ if {condition}:" if kind == "case" else f"{kind} {condition}:"


def _definition(code: str, kind: str) -> str:
    """Keeps the name, and as much of each parameter or base as parses."""
    match = re.match(rf"(async def|def|class) ?({_NAME})?[^(]*\(?(.*)", code)
    assert match
    head = f"{match[1]} {(_usable([match[2] or '']) or ['_'])[0]}"
    inside = match[3]
    outer = _outermost(inside).partition(")")[0]
    kept: list[str] = []
    for piece in re.finditer(r"[^,]+", outer):
        text = inside[piece.start() : piece.end()].strip(" :")
        name = re.match(rf"\**{_NAME}", text)
        fallbacks = [_UNKNOWN] if kind == "class" else [name[0], f"{name[0]}={_UNKNOWN}"] if name else []
        # Strings were blanked, so a default that held one is no longer true.
        for candidate in filter(None, [text if '""' not in text else "", *fallbacks]):
            if syntax_error(f"{head}({', '.join([*kept, candidate])}):", kind) is None:
                kept.append(candidate)
                break
    return f"{head}({', '.join(kept)}):"


def _plain(code: str) -> str:
    """On one line, with every string emptied."""
    return " ".join(_STRING.sub('""', code).replace("\\", " ").split())


def _outermost(code: str) -> str:
    """The same length, with what is inside a call's or a subscript's brackets blanked."""
    kept = []
    hidden: list[bool] = []
    for index, char in enumerate(code):
        if char in ")]}" and hidden:
            hidden.pop()
            kept.append(" ")
        elif char in "([{":
            # A bracket that groups targets, as in `(a, b) = `, hides nothing.
            hidden.append(any(hidden[-1:]) or char == "{" or code[:index].rstrip()[-1:] not in ("", ",", "(", "["))
            kept.append(" ")
        else:
            kept.append(" " if any(hidden[-1:]) else char)
    return "".join(kept)


def _bound(code: str) -> Iterator[str]:
    yield from re.findall(rf"({_NAME})\s*:=", code)
    for targets in re.findall(rf"\bas\b\s*(\([^)]*|{_PATH})", code):
        yield from re.findall(_PATH, targets)


def _usable(paths: Iterable[str]) -> list[str]:
    def usable(path: str) -> bool:
        return all(part.isidentifier() and not keyword.iskeyword(part) for part in path.split("."))

    return [path for path in dict.fromkeys(paths) if usable(path)]


def _forget(paths: Iterable[str]) -> str:
    """Of `self` only the one attribute is lost; of anything else, the whole variable."""
    split = [path.split(".") for path in _usable(paths)]
    attributes = dict.fromkeys(".".join(parts[:2]) for parts in split if parts[0] == "self" and parts[1:])
    names = dict.fromkeys(parts[0] for parts in split if parts[0] != "self" or not parts[1:])
    return "; ".join([f"{BROKEN}({', '.join(names)})", *(f"{attribute} = {_UNKNOWN}" for attribute in attributes)])
