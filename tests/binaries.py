"""Picks test binaries from the JSON messages of `cargo build`, for tests/run.

Prints a line for each: its package's directory, a tab, and its path.
"""

import argparse
import json
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    selection = parser.add_mutually_exclusive_group(required=True)
    selection.add_argument("--only", type=Path, metavar="PACKAGE_DIRECTORY")
    selection.add_argument("--except", type=Path, metavar="PACKAGE_DIRECTORY", dest="excluded")
    args = parser.parse_args()

    lines = []
    for message in map(json.loads, sys.stdin):
        if message.get("executable") and message["profile"]["test"]:
            package = Path(message["manifest_path"]).parent
            if package.samefile(args.only) if args.only else not package.samefile(args.excluded):
                lines.append(f"{package}\t{message['executable']}")
    if not lines:
        sys.exit("Cargo built no such test binary")
    print(*sorted(lines), sep="\n")


if __name__ == "__main__":
    main()
