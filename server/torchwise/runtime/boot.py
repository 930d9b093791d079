"""The script that the user's interpreter starts: `python boot.py PLAN`.

It loads this package without putting anything on `sys.path`, so the user's code sees none of our libraries.
"""

import sys


def _boot(entry: str, plan: str) -> None:
    import importlib.util
    import os

    folder = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.util.spec_from_file_location("_torchwise_runtime", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    getattr(importlib.import_module(spec.name + ".runner"), entry)(plan)


if __name__ == "__main__":
    if tuple(sys.version_info) < (3, 10):
        sys.exit("torchwise runs code with Python 3.10 or later, but this is Python " + sys.version.split()[0])
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    _boot("main", sys.argv[1])
elif __name__ == "__torchwise_child__":
    _boot("join", globals()["PLAN"])
