import pytest

from torchwise.source.cells import split_cells


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("x = 1\n", []),
        ("# %%", [(1, 1)]),
        ("# %%\na\n\n#%% title\nb\n", [(1, 3), (4, 5)]),
        ("# %%\r\na\r\n# %%\r\nb", [(1, 2), (3, 4)]),
        ("\ufeff# %%\na\n", [(1, 2)]),
        ("import os\n# %%\na\n", [(1, 1), (2, 3)]),
        ("# licence\n\n# %%\na\n", [(3, 4)]),
        ("# In[1]:\na\n# In[ ]:\nb\n# <codecell>\nc\n", [(1, 2), (3, 4), (5, 6)]),
        ("# %%\na  # %%\nb\n", [(1, 3)]),
        ("# %%\n# %%time\nb\n", [(1, 3)]),
        ("# %%\na = '\x0c\u2028'\n# %%\n", [(1, 2), (3, 3)]),
    ],
)
def test_markers(text, expected):
    assert [(cell.start, cell.end) for cell in split_cells(text)] == expected


@pytest.mark.parametrize("opening", ['"""', 'f"""{x}', 'rb"""'])
def test_a_marker_in_a_string_is_text(opening):
    text = f'# %%\ns = {opening}\n# %%\n"""\n# %%\nb\n'
    assert [(cell.start, cell.end) for cell in split_cells(text)] == [(1, 4), (5, 6)]


@pytest.mark.parametrize("broken", ["f(1,", "x = 'open", "!echo it's", "%time f(", "   y)", "a = 1 $ \0", "x = 0b2"])
def test_broken_code_hides_no_marker(broken):
    text = f'# %%\n{broken}\n# %%\ns = """\n# %%\n"""\n# %%\n'
    assert [cell.start for cell in split_cells(text)] == [1, 3, 7]


def test_an_unclosed_docstring_hides_no_marker():
    assert [cell.start for cell in split_cells('# %%\n"""open\n# %%\nb\n')] == [1, 3]


def test_kinds():
    cells = split_cells("a\n# %% [markdown]\n# text\n# %%\nb\n")
    assert [(cell.marked, cell.markdown) for cell in cells] == [(False, False), (True, True), (True, False)]
