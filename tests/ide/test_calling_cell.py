from pathlib import Path

import pytest

from torchwise.ide.calling_cell import calling_cell
from torchwise.source.document import Document

RUNNABLE = {
    "function": "def f(x, n, scale: float, *, device, unused=None):\n"
    "    b, c, t = x.shape\n"
    "    return x * scale + torch.zeros(n, device=device)  # here\n",
    "callback": "def f(model, x: torch.Tensor):\n    return model(x).sum()  # here\n",
    "conv": "class Net(nn.Module):\n"
    "    def __init__(self, width):\n"
    "        super().__init__()\n"
    "        self.stem = nn.Sequential(nn.Conv2d(3, width, 3))  # here\n"
    "    def forward(self, image):\n"
    "        return self.stem(image).view(image.size(0), -1)\n",
    "inherited": "class Base(nn.Module):\n"
    "    def __init__(self):\n"
    "        super().__init__()\n"
    "        self.table, self.fc = None, None\n"
    "        self.table = nn.Embedding(10, 7)\n"
    "        self.fc = nn.Linear(5, 7)\n"
    "class Net(Base):\n"
    "    def encode(self, ids, x):\n"
    "        return self.table(ids) + self.fc(x)  # here\n",
}


def cell_for(text):
    document = Document(Path("a.py"), text)
    return calling_cell(document, next(n for n, line in enumerate(document.lines, 1) if "# here" in line))


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_guessed_arguments_reach_the_line(name):
    source = "import torch\nfrom torch import nn\n" + RUNNABLE[name]
    *setup, call = cell_for(source).text.replace('"cuda"', '"meta"').splitlines()
    namespace = {}
    exec(source + "\n".join(setup), namespace)
    assert eval(call, namespace).device.type == "meta"


def test_torch_is_imported_if_the_file_does_not():
    assert cell_for("def f(x):\n    x  # here\n").text.splitlines()[1:] == [
        "import torch",
        'f(torch.randn(4, 4, device="cuda"))',
    ]


@pytest.mark.parametrize(
    "text",
    [
        "x  # here\n",
        "def f(x):\n    x  # here\nf(1)\n",
        "def f(x):\n    x  # here\ndef main():\n    f(1)\nif __name__ == '__main__':\n    main()\n",
        "class Plain:\n    def f(self):\n        x  # here\n",
    ],
)
def test_nothing_is_offered_for_code_that_runs_or_is_no_module(text):
    assert cell_for(text) is None
