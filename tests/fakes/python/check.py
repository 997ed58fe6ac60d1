"""Checks ttft's offsets and line decoder against the CPython that runs it: check.py LIBRARY

The library is built from layout.c. Prints how many instructions it compared.
"""

import argparse
import asyncio.base_events
import ctypes
import sys
import types
from pathlib import Path

UNKNOWN = -(2**63)
# Lines that jump far, both ways, and code that belongs to no line.
ODD_SOURCE = "def f(a):\n  try:\n    g(" + "\n" * 5000 + "a)\n  finally:\n" + "    a += 1\n" * 300


class Bytes(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


def check_layout(library):
    words = ctypes.c_uint32 * ctypes.c_int.in_dll(library, "layout_words").value
    expected, found = words.in_dll(library, "expected"), words()
    library.find_layout.restype = ctypes.c_bool
    is_known = library.find_layout(found)
    assert (is_known, list(found)) == (True, list(expected)), (list(found), list(expected))


def codes_in(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def check_lines(library, source):
    library.python_line.argtypes = (ctypes.c_uint32, Bytes, ctypes.c_int64, ctypes.c_int64)
    library.python_line.restype = ctypes.c_int64
    count = 0
    for code in codes_in(compile(source, "source", "exec")):
        table = Bytes(code.co_linetable, len(code.co_linetable))
        for start, end, line in code.co_lines():
            for offset in range(start, end, 2):
                found = library.python_line(sys.version_info[1], table, code.co_firstlineno, offset)
                assert found == (line or UNKNOWN), (code, offset, found, line)
                count += 1
    return count


if __name__ == "__main__":
    loaded = ctypes.CDLL(sys.argv[1])
    check_layout(loaded)
    sources = [Path(module.__file__).read_text() for module in (argparse, asyncio.base_events)]
    print(sum(check_lines(loaded, source) for source in [*sources, ODD_SOURCE]))
