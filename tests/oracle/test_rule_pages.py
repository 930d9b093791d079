"""Each rule's page is true: its bad example gets the finding, and its good example is clean and runs."""

import re

import pytest
from support.fixtures import failure, findings, settled

from torchwise.rules.finding import Severity
from torchwise.rules.registry import RULES

each_rule = pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)


def example(rule, heading):
    return {"main.py": re.search(rf"## {heading}\n.*?```python\n(.*?)```", rule.page, re.DOTALL)[1]}


def needs_another_package(files):
    return re.search("torchvision|transformers|lightning", files["main.py"]) is not None


@each_rule
def test_the_bad_example_gets_the_finding(rule, tmp_path):
    bad = example(rule, "Bad")
    found = [finding for finding in findings(tmp_path, bad, {rule.code}) if finding.code == rule.code]
    assert found
    if found[0].severity is Severity.ERROR and not needs_another_package(bad):
        assert failure(tmp_path, bad) is not None
        if found[0].fixes:
            assert failure(tmp_path, settled(tmp_path, bad)) is None


@each_rule
def test_the_good_example_is_clean_and_runs(rule, tmp_path):
    good = example(rule, "Good")
    assert not [f for f in findings(tmp_path, good, {rule.code}) if f.severity.is_loud or f.code == rule.code]
    assert needs_another_package(good) or failure(tmp_path, good) is None


def test_codes_and_names_are_unique():
    assert len({rule.code for rule in RULES}) == len({rule.name for rule in RULES}) == len(RULES)
