from support.fixtures import write

from torchwise.project.project import Project
from torchwise.source.document import Document

FILES = {
    "main.py": "import os, app.train\n",
    "app/train.py": "from ..lib.layers import Block\n",
    "lib/layers.py": "from . import init\nimport main\n",
    "lib/init.py": "",
    "far/away/init.py": "from . import layers\n",
    "tool.py": "",
}


def reached(project, name):
    return {other for other in FILES if project.index.reaches(project.root / name, project.root / other)}


def test_chains_of_imports_are_followed_through_cycles_and_edits(tmp_path):
    write(tmp_path, FILES)
    project = Project(tmp_path)
    assert reached(project, "main.py") == set(FILES) - {"tool.py"}
    assert reached(project, "far/away/init.py") == {"far/away/init.py"}, "a relative import stays near"
    project.open(Document(tmp_path / "app/train.py", "import tool, new\n"))
    assert reached(project, "main.py") == {"main.py", "app/train.py", "tool.py"}
    project.open(Document(tmp_path / "new.py", "import far\n"))
    assert "far/away/init.py" in reached(project, "main.py")
