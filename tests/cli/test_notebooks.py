import json

import pytest
from support.command import check

CELLS = [
    "%load_ext autoreload\n!pip install -q torch\nimport asyncio, torch",
    "%%bash\nfor x in a b; do echo $x; done",
    "files = !ls data\nawait asyncio.sleep(0)\nasync with session() as s:\n    page = await s.get()",
    "%%time\nweights = torch.zeros(3).cuda()\ntorch.ones?",
    "%time bias = torch.ones(3)",
    "",
    "# é😀\nweights + bias",
]


def notebook(sources):
    """With what a round trip through `json` would change: spacing, escapes and the spelling of numbers."""
    output = {"output_type": "execute_result", "data": {"text/plain": ["</b> torch.ones(3) é"]}, "metadata": {"n": 1.5}}
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["bias = torch.ones(3)"]}]
    for count, source in enumerate(sources, 1):
        cell = {"cell_type": "code", "execution_count": count, "id": f"c{count}", "metadata": {"tags": []}}
        cells.append({**cell, "outputs": [output], "source": source.splitlines(True)})
    text = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=3, ensure_ascii=False)
    return text.replace("1.5", "15e-1").replace("</b>", "\\u003c\\/b>").replace('"id": ', '"id" :  ').encode()


def test_facts_cross_cells_and_the_fix_lands_in_the_cell_of_the_cause(tmp_path):
    path = tmp_path / "n.ipynb"
    path.write_bytes(notebook(CELLS))
    [finding] = check(tmp_path).findings
    assert (finding["code"], finding["cell"], finding["line"]) == ("TW101", 8, 2)
    assert {(related["cell"], related["line"]) for related in finding["related"]} == {(5, 2), (6, 1)}
    assert "cell 6, line 1" in finding["message"]
    assert check(tmp_path, "--fix", "--unsafe-fixes").findings == []
    fixed = [cell.replace("ones(3)", "ones(3, device=weights.device)") for cell in CELLS]
    assert path.read_bytes() == notebook(fixed)


@pytest.mark.parametrize("between", ["%store -r bias", "bias = !cat bias.txt", "bias = await load()"])
def test_what_a_magic_may_assign_is_not_held_against_the_user(between, tmp_path):
    (tmp_path / "n.ipynb").write_bytes(notebook([*CELLS[:-1], between, CELLS[-1]]))
    assert check(tmp_path).findings == []


def test_a_notebook_uses_the_modules_beside_it(tmp_path):
    (tmp_path / "parts.py").write_text("import torch\ndef bias():\n    return torch.ones(3)\n")
    (tmp_path / "n.ipynb").write_bytes(notebook(["import torch, parts", "torch.zeros(3).cuda() + parts.bias()"]))
    [finding] = check(tmp_path).findings
    assert (finding["path"], finding["cell"]) == ("n.ipynb", 3)
    assert ("parts.py", None, 3) in {(place["path"], place["cell"], place["line"]) for place in finding["related"]}
