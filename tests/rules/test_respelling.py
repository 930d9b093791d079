"""A rule goes by what a program does, so each fixture must get the same errors and warnings when it is respelt."""

import ast
from collections import Counter
from pathlib import Path

import pytest
from support import respelling
from support.fixtures import findings, load_cases

STYLES = {
    "aliased and annotated": lambda text: respelling.respelt(text, respelling.other_aliases, respelling.annotations),
    "named and documented": lambda text: respelling.respelt(
        text, respelling.named_tests, respelling.named_results, respelling.docstrings
    ),
    "step by step": lambda text: respelling.respelt(text, respelling.named_steps),
    "moved by name": lambda text: respelling.respelt(text, respelling.moves_by_name),
    "wrapped": lambda text: respelling.wrapped(respelling.respelt(text)),
}
MISSED = {
    ("named and documented", "load_without_map_location: a GPU only on request"),
    ("named and documented", "views: a rank that an assertion proves"),
    ("step by step", "result_discarded: the end of an in-place chain, in a function that also reads a clock"),
    ("step by step", "unproven: the copied argument itself may be on a GPU"),
    ("wrapped", "load_without_map_location: a flag chooses the device of a model that we cannot see"),
    ("wrapped", "unseen_members: an object's statistics stay on its device as they are updated"),
}
"""These lose their finding, and must still get no other."""


def survives_unparsing(text):
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return not any(comment in text for comment in ("# %%", "# torchwise:", "# in place"))


CASES = [
    case
    for case in load_cases(Path(__file__).parent / "fixtures")
    if all(survives_unparsing(text) for name, text in case.files.items() if name.endswith(".py"))
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_findings_do_not_depend_on_spelling(case, tmp_path):
    expected = Counter(code for _, _, severity, code, _ in case.expected() if severity in ("error", "warning"))
    for style, respell in STYLES.items():
        files = {name: respell(text) if name.endswith(".py") else text for name, text in case.files.items()}
        found = Counter(finding.code for finding in findings(tmp_path, files, case.codes) if finding.severity.is_loud)
        assert found < expected if (style, case.name) in MISSED else found == expected, (style, found, files)
