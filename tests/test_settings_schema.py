import json
import re

import pytest
import settings_schema

from torchwise.ide.catalog import ALL_RULES, code_prefix
from torchwise.project import settings

SCHEMA = json.loads(settings_schema.FILE.read_text(encoding="utf-8"))


def test_the_file_is_current():
    assert settings_schema.schema() == SCHEMA, "run `python scripts/settings_schema.py`"


def test_it_has_the_keys_and_levels_that_the_reader_takes():
    assert set(SCHEMA["properties"]) == set(settings._KEYS)
    assert SCHEMA["properties"]["severity"]["additionalProperties"]["enum"] == list(settings._SEVERITIES)


def test_it_names_every_rule_and_nothing_unknown():
    *named, codes, prefix = SCHEMA["definitions"]["selector"]["anyOf"]
    words = [entry["const"] for entry in named] + codes["enum"]
    assert {word for rule in ALL_RULES for word in (rule.code, rule.name)} <= set(words)
    assert [word for word in words if code_prefix(word) is None] == []
    for word in ("TW", "TW1", "TW1xx", "TW10x", "TW999", "TWx1", "T"):
        assert bool(re.search(prefix["pattern"], word)) == (code_prefix(word) is not None), word


@pytest.mark.parametrize("version", ["2.4", "2.4.1+cu121", "2", "two", "2.4 "])
def test_it_agrees_on_versions(version):
    matches = re.search(SCHEMA["properties"]["torch-version"]["pattern"], version)
    assert bool(matches) == (settings.parse_version(version) is not None)
