"""``python -m scalek``."""

import sys

from scalek.cli import main

if __name__ == "__main__":
    sys.exit(main())
