"""Writes the archive for the format of the broker under test. See docs/testing.md."""

import argparse
import sys
from pathlib import Path

from .contents import ARCHIVES
from .writer import write_archive


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stored", description=__doc__)
    parser.add_argument("--directory", type=Path, default=ARCHIVES, help="where to put it")
    try:
        print(write_archive(parser.parse_args().directory))
    except FileExistsError as refusal:
        sys.exit(str(refusal))


if __name__ == "__main__":
    main()
