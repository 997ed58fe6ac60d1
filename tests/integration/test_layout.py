"""The source tree keeps its layout rules, and their checker notices each kind of breach."""

import shutil
import subprocess
import sys

import pytest

from support.server import ROOT


def check(root):
    command = [sys.executable, ROOT / "scripts/check_layout.py", root]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_tree_keeps_the_rules():
    result = check(ROOT)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("path", "source", "problem"),
    [
        ("wire/http/a.c", '/* A. */\n#include "timeline/jobs.h"\n', "timeline/ is built on wire/"),
        ("timeline/a.c", '#include "base/base.h"\n', "does not open with a comment"),
        ("timeline/a.c", "/* A. */\nbool is_vllm;\n", "names the engine vllm"),
        ("cli/a.c", '/* A. */\nchar *a = "/* TensorRT-LLM */";\n', "names the engine tensorrt"),
        ("extra/a.c", "/* A. */\n", "its folder is not in the table"),
        ("timeline/a.c", '/* As vLLM does. */\n#include "wire/sockets.h"\n', None),
    ],
)
def test_a_breach_is_named(tmp_path, path, source, problem):
    shutil.copytree(ROOT / "user/engine", tmp_path / "user/engine")
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    file = tmp_path / "user" / path
    file.parent.mkdir(parents=True)
    file.write_text(source)
    result = check(tmp_path)
    if problem:
        assert result.returncode == 1
        assert result.stderr.startswith(f"user/{path}: ")
        assert problem in result.stderr
    else:
        assert (result.returncode, result.stderr) == (0, "")
