"""`python -m tuner.run`, which is `tuner run`."""

import sys

from tuner.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
