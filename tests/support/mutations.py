"""Edits of a program, as someone who types and pastes makes them."""

import keyword
import re

_TOKEN = re.compile(r"""[^\W\d]\w*|\d+\.?\d*|"[^"\n]*"|'[^'\n]*'""")
_CALL = re.compile(r"(?<=[\w)\]])\(([^()\n]*)\)")
_VALUES = (
    *("None", "True", "0", "1", "-1", "-7", "2.5", "1e400", "1j", "10**20", "''", "b''", "'cuda'", "'é😀'", "..."),
    *("()", "[]", "{}", "(0,)", "[[]]", "[None]", "{'a': 1}", "{1}", "range(0)", "slice(1)", "(lambda: 0)", "unseen"),
    *("torch", "nn", "int", "torch.ones(0)", "torch.tensor(1)", "np.ones(2)", "nn.ReLU()", "(1 if unseen else None)"),
)
_CHARACTERS = "()[]{}:,.=*#\\'\"%!@ \t\n\r\f\u2028重😀"


def mutated(text, chance):
    return chance.choice(_EDITS)(text, chance)


def _truncate(text, chance):
    return text[: chance.randint(0, len(text))]


def _type_over(text, chance):
    start = chance.randint(0, len(text))
    return text[:start] + chance.choice(["", *_CHARACTERS]) + text[start + chance.choice([0, 0, 1, 2, 20]) :]


def _change_lines(text, chance):
    lines = text.split("\n")
    at, other = chance.randrange(len(lines)), chance.choice(lines)
    line = lines[at]
    indent = line[: len(line) - len(line.lstrip())]
    changes = [[], ["", line], [line, indent + other.lstrip()], [line.lstrip()], [line[: len(line) // 2]]]
    changes += [[f"{indent}{header}:", f" {line}"] for header in ("if unseen", "for _ in unseen")]
    lines[at : at + 1] = chance.choice(changes)
    return "\n".join(lines)


def _replace_token(text, chance):
    """The result mostly parses, so it reaches the models of torch with values that no sane program has."""
    tokens = [token for token in _in_code(_TOKEN, text) if not keyword.iskeyword(token[0])]
    if not tokens:
        return text
    token = chance.choice(tokens)
    is_value = text[token.start() - 1] != "." and not re.match(r" ?=", text[token.end() :])
    new = chance.choice(_VALUES) if is_value and chance.random() < 0.6 else chance.choice(tokens)[0]
    return text[: token.start()] + new + text[token.end() :]


def _change_arguments(text, chance):
    calls = _in_code(_CALL, text)
    if not calls:
        return text
    call, value = chance.choice(calls), chance.choice(_VALUES)
    given = [argument for argument in call[1].split(",") if argument]
    at = chance.randint(0, len(given))
    name = "".join(given[at : at + 1]).rpartition("=")[0]
    changes = [[], [value], [f"{name}={value}" if name else value], [f"*{value}"], [f"**{value}"]]
    given[at : at + chance.randint(0, 1)] = chance.choice(changes)
    return text[: call.start(1)] + ",".join(given) + text[call.end(1) :]


def _in_code(pattern, text):
    def is_code(match):
        return not re.search("#|import", text[text.rfind("\n", 0, match.start()) + 1 : match.end()])

    return list(filter(is_code, pattern.finditer(text)))


_EDITS = (_truncate, _type_over, _change_lines, _change_lines, *[_replace_token, _change_arguments] * 3)
