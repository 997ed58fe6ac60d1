"""Turns the output of `make --dry-run` into a compilation database, for clangd and other tools."""

import json
import os
import shlex
import sys
from collections.abc import Iterator


def entries(line: str) -> Iterator[dict[str, object]]:
    """Gives an entry for each source that the command compiles."""
    words = shlex.split(line) if " -o " in line else []
    sources = [word for word in words if word.endswith((".c", ".cpp"))]
    for source in sources:
        arguments = [word for word in words if word == source or word not in sources]
        yield {"directory": os.getcwd(), "file": source, "arguments": arguments}


def main() -> None:
    lines = sys.stdin.read().replace("\\\n", " ").splitlines()
    by_file = {entry["file"]: entry for line in lines for entry in entries(line)}
    if not by_file:
        sys.exit("make showed no compiler command.")
    print(json.dumps(list(by_file.values()), indent=1))


if __name__ == "__main__":
    main()
