"""The `draftsmith` command, which becomes the native program."""

import os
import sys

from draftsmith._program import PROGRAM


def main() -> None:
    os.execv(PROGRAM, [PROGRAM, *sys.argv[1:]])


if __name__ == "__main__":
    main()
