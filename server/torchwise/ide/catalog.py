"""Every rule that a user can name: the analysis's own, and those about the file itself."""

from __future__ import annotations

import re

from torchwise.project.settings import suggestion
from torchwise.rules.registry import RULES
from torchwise.rules.rule import Rule

UNREADABLE_FILE = Rule(
    "TW001",
    "unreadable-file",
    """\
The file could not be read, so nothing in it was checked. The other files still are.

The message gives the reason: missing permission, a broken link, bytes that do not fit the file's
encoding, or a notebook that is not valid JSON. Python files are UTF-8 unless a coding line says otherwise:

```python
# -*- coding: latin-1 -*-
```

Repair the file, or list it under `exclude` in the settings.
""",
)

SYNTAX_ERROR = Rule(
    "TW002",
    "syntax-error",
    """\
A statement does not parse. It is skipped, whatever it may assign becomes unknown, and the rest of the
file is checked as usual. `--fix` leaves such a file alone.

torchwise parses with the Python that runs it. A statement in a newer Python's syntax is skipped too, but is
a warning that names the version, and does not stop `--fix`. IPython's magics and shell escapes are accepted.
Only `torchwise check` reports this rule; in an editor that is the job of your Python language server.
""",
)

UNKNOWN_RULE = Rule(
    "TW003",
    "unknown-rule",
    """\
A suppression comment names no known rule, or is malformed, so it silences nothing.

```python
y = a + b  # torchwise: ignore[device-missmatch]
```

Use a rule's code or name. `torchwise explain` lists them.

```python
y = a + b  # torchwise: ignore[device-mismatch]
```
""",
)

NOT_CHECKED = Rule(
    "TW004",
    "not-checked",
    """\
A file or a statement is past one of torchwise's limits, so there may be problems in it that were not reported.
The message names the limit: size, nesting, number of syntax errors, time or memory. A statement that is too
deep is skipped, whatever it may assign becomes unknown, and the rest of its file is checked as usual.

Code written by hand stays far below the limits. List generated files under `exclude` in the settings.
""",
)

ALL_RULES: tuple[Rule, ...] = (UNREADABLE_FILE, SYNTAX_ERROR, UNKNOWN_RULE, NOT_CHECKED, *RULES)

FAMILIES = ("file", "device", "autograd", "memory", "shape", "module", "training", "data", "checkpoint", "api")
"""By the first digit of the code."""

_BY_WORD = {word.lower(): rule for rule in ALL_RULES for word in (rule.code, rule.name)}


def find_rule(word: str) -> Rule | None:
    return _BY_WORD.get(word.lower())


def titled_page(rule: Rule) -> str:
    return f"# {rule.code} {rule.name}\n\n{rule.page.strip()}\n"


def summary(rule: Rule) -> str:
    """The first paragraph of its page, on one line."""
    return " ".join(rule.page.strip().split("\n\n")[0].split())


def code_prefix(selector: str) -> str | None:
    """What the codes start with that a code, name, prefix, family or `ALL` stands for. None if it is none of these."""
    word = selector.lower()
    if rule := find_rule(word):
        return rule.code
    if word in FAMILIES:
        return f"TW{FAMILIES.index(word)}"
    if word == "all":
        return "TW"
    prefix = re.fullmatch(r"(tw[0-9]{0,2})x{0,3}", word)
    return prefix[1].upper() if prefix else None


def unknown_rule(word: str) -> str:
    return f"unknown rule `{word}`{suggestion(word, [*(rule.name for rule in ALL_RULES), *FAMILIES])}"
