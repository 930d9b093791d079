"""Runs the copy of torchwise that ships in the extension: `python -I -S launch.py server`.

The two flags keep the environment's packages, its `.pth` files and the working directory out of the process.
"""

import os
import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("torchwise needs Python 3.10 or later, but this is Python " + sys.version.split()[0] + ".")
    sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "libs"))
    # The bundled debugpy has no native helper, and would say so in red on every run.
    os.environ["PYDEVD_LOAD_NATIVE_LIB"] = "0"

    from torchwise.cli import bytecode

    bytecode.cache_if_read_only()
    if sys.argv[1:2] == ["server"]:
        bytecode.compile_ahead()

    from torchwise.cli.main import main

    sys.exit(main())
