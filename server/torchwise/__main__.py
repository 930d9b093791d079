"""`python -m torchwise`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the current folder first, where a project's own `random.py` would be run in place of Python's.
    if sys.path[0] == os.getcwd() and not sys.flags.isolated and not getattr(sys.flags, "safe_path", False):
        home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        sys.path[:] = sys.path[1:] + [home] * (home == sys.path[0])

    from torchwise.cli.main import main

    sys.exit(main())
