"""Checks the rules of the source tree that docs/architecture.md gives. Run by 'make lint'.

Usage: check_layout.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# This file reads the results of load generators, one of which is 'vllm bench serve'.
MAY_NAME_ENGINES = ("user/client/tools.",)

INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|/\*.*?\*/""", re.DOTALL)
LICENCE_LINE = re.compile(r"\A.*SPDX-License-Identifier.*\n")


def layers_in(root: Path) -> list[str]:
    """The folders in the order of the manual's table. Each may include those before it."""
    manual = (root / "docs/architecture.md").read_text()
    return re.findall(r"^\| `(?:user/)?(\w+)/`", manual, re.MULTILINE)


def layer_of(path: str) -> str:
    return path.removeprefix("user/").split("/")[0]


def without_comments(source: str) -> str:
    return STRING_OR_COMMENT.sub(lambda match: match[1] or "", source)


def engine_names(root: Path) -> set[str]:
    """The name of each engine's folder, and the first word of the name that its records have."""
    names = set()
    for source in root.glob("user/engine/*/*.c"):
        names.add(source.parent.name)
        described = re.search(r'struct engine \w+ = \{\s*\.name = "(\w+)', source.read_text())
        if described:
            names.add(described[1])
    return names


def problems_in(path: str, source: str, layers: list[str], engines: set[str]) -> Iterator[str]:
    layer = layer_of(path)
    if layer not in layers:
        yield "its folder is not in the table of docs/architecture.md"
        return
    for header in INCLUDE.findall(source):
        if layer_of(header) in layers[layers.index(layer) + 1 :]:
            yield f"includes {header}, but {layer_of(header)}/ is built on {layer}/"
    if not LICENCE_LINE.sub("", source).startswith("/*"):
        yield "does not open with a comment that says what the file is for"
    if layer != "engine" and not path.startswith(MAY_NAME_ENGINES):
        code = without_comments(source)
        for name in sorted(engines):
            if re.search(rf"(?<![a-z]){name}", code, re.IGNORECASE):
                yield f"names the engine {name}, which only user/engine/ may do"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    layers, engines = layers_in(root), engine_names(root)
    count = 0
    for folder in ("bpf", "cupti", "user"):
        for file in sorted((root / folder).rglob("*.[ch]")):
            path = file.relative_to(root).as_posix()
            for problem in problems_in(path, file.read_text(), layers, engines):
                print(f"{path}: {problem}", file=sys.stderr)
                count += 1
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main())
