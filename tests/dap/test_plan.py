import json
from pathlib import Path

import pytest

from torchwise.dap.magics import translate
from torchwise.dap.options import LaunchError, parse_options
from torchwise.dap.plan import make_plan

SCRIPT = "# %%\na = 1\n# %%\nb = 2\n# %%\nprint(a)\n# %%\nprint(b)\n"


@pytest.fixture
def plan(tmp_path):
    def make(text=SCRIPT, name="main.py", **launch):
        (tmp_path / name).write_text(text)
        return make_plan(parse_options({"program": str(tmp_path / name), **launch}), tmp_path / "work")

    return make


@pytest.mark.parametrize(
    ("launch", "numbers"),
    [
        ({}, [1, 2, 3, 4]),
        ({"cell": 3}, [1, 3]),
        ({"line": 6}, [1, 3]),
        ({"cellAt": 7}, [2, 4]),
        ({"cellAt": 99}, [2, 4]),
        ({"cell": 3, "earlierCells": "all"}, [1, 2, 3]),
        ({"cell": 3, "earlierCells": "none"}, [3]),
    ],
)
def test_chosen_cells(plan, launch, numbers):
    assert [step.number for step in plan(**launch).steps] == numbers


def test_says_which_cells_run(plan):
    assert plan(cell=3).describe(Path("main.py")) == "Running cell 3 of main.py, after cell 1; skipping cell 2."


def test_a_marker_inside_a_block_does_not_split_it(plan):
    made = plan("# %%\nif True:\n    a = 1\n    # %%\n    b = 2\n# %%\nc = 3\n", cell=2)
    assert [(step.start, step.end) for step in made.steps] == [(1, 5)]


def test_a_cell_that_is_indented_as_a_whole_runs(plan):
    cells = [{"cell_type": "code", "source": ["  if 1:\n", "    a = 1"]}]
    assert Path(plan(json.dumps({"cells": cells}), "n.ipynb", cell=1).target.file).read_text() == "if 1:\n  a = 1\n"


def test_a_notebook_counts_markdown_cells(plan):
    cells = [{"cell_type": kind, "source": ["a = 1"]} for kind in ("markdown", "code")]
    made = plan(json.dumps({"cells": cells}), "n.ipynb", cell=2)
    assert made.files[made.target.file]["cell"] == 2 and Path(made.target.file).read_text() == "a = 1\n"
    with pytest.raises(LaunchError, match="not a cell of Python code"):
        plan(json.dumps({"cells": cells[:1]}), "n.ipynb", cell=1)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"line": 9}, "has no line 9"),
        ({"line": 0}, "`line` must be"),
        ({"line": True}, "`line` must be"),
        ({"cell": 5}, "has no cell 5: it has 4"),
        ({"device": "tpu"}, "must be one of auto, cuda, simulated"),
        ({"gpus": -1}, "`gpus` must be"),
        ({"timeout": float("nan")}, "`timeout` must be"),
        ({"args": "a b"}, "`args` must be"),
        ({"sources": [{"path": "a.py"}]}, "Each of `sources`"),
        ({"program": ""}, "`program` is missing"),
        ({"program": "/no/such/file.py"}, "Cannot read"),
        ({"name": "n.ipynb", "text": "{"}, "not valid JSON"),
        ({"name": "n.ipynb", "text": '{"cells": []}', "line": 1}, "give the cell too"),
    ],
)
def test_bad_launch(plan, launch, message):
    with pytest.raises(LaunchError, match=message):
        plan(**launch)


@pytest.mark.parametrize(
    ("cell", "python", "skipped"),
    [
        ("%matplotlib inline\nx = 1", "pass\nx = 1", []),
        ("%%time\nx = 1", "pass\nx = 1", []),
        ("%time x = f()", "x = f()", []),
        ("y = %timeit -n 3 -o f()", "y = f()", []),
        ("if a:\n    !echo it's", "if a:\n    pass", ["!echo it's"]),
        ("!pip install \\\n  torch\nx = 1", "pass\n\nx = 1", ["!pip install \\"]),
        ("files = !ls", "files = []", ["files = !ls"]),
        ("%env A=b c", "__import__('os').environ['A'] = 'b c'", []),
        ("%%bash\nrm x", "\n", ["%%bash"]),
        ("x = (5\n%len(a))\ns = '''\n!keep\n'''", "x = (5\n%len(a))\ns = '''\n!keep\n'''", []),
        ("torch.ones?", "pass", []),
        ("x = = 1", "x = = 1", []),
    ],
)
def test_magics(cell, python, skipped):
    assert translate(cell.split("\n")) == (python.split("\n"), skipped)
