"""`python -m torchwise`."""

import sys

from torchwise.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
