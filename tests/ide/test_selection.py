import pytest

from torchwise.ide.selection import Overrides, Selection, prefixes
from torchwise.project.settings import Settings


@pytest.mark.parametrize(
    ("select", "is_on"), [(None, False), (["ALL"], False), (["device"], False), (["ALL", "made-then-moved"], True)]
)
def test_an_opt_in_rule_must_be_named(select, is_on):
    selection = Selection.of(Settings(), Overrides(select and prefixes(select, "test")))
    assert (selection.is_on("TW101"), selection.is_on("TW115")) == (True, is_on)
