"""What --help prints, and whether its examples work."""

import re
import shlex
import shutil

import pytest

from support import ttft
from support.server import ROOT

COMMANDS = ["attach", "run", "report", "explain", "whatif", "bench", "compare", "diff", "doctor"]
READ_ONLY_FILES = {"report", "explain", "compare", "diff"}
# What stands behind each file name in the examples. ttft knows a file by its content.
FILES = {
    "slow.ttft": "tests/data/format-1.ttft",
    "before.ttft": "tests/data/format-1.ttft",
    "after.ttft": "tests/data/format-1.ttft",
    "prefill.ttft": "tests/data/format-1-prefill.ttft",
    "decode.ttft": "tests/data/format-1-decode.ttft",
    "router.ttft": "tests/data/hops/gateway/router.ttft",
    "r1.ttft": "tests/data/hops/gateway/r1.ttft",
    "r2.ttft": "tests/data/hops/gateway/r2.ttft",
    "client.ttft": "tests/data/clients/aiperf.jsonl.gz",
    "server.ttft": "tests/data/clients/aiperf.ttft",
    "results.json": "tests/data/clients/guidellm.json.gz",
    "replica-1.ttft": "tests/data/clients/guidellm.ttft",
    "replica-2.ttft": "tests/data/clients/guidellm-errors.ttft",
}
each_help = pytest.mark.parametrize("command", [None, *COMMANDS])


def help_of(command):
    result = ttft.run(*filter(None, [command, "--help"]))
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def examples_of(command):
    """Each example's arguments to ttft."""
    lines = help_of(command).split("\nExamples:\n")[1].splitlines()
    examples = [shlex.split(line.strip().removeprefix("sudo "), comments=True) for line in lines]
    examples = [words for words in examples if words]
    assert {words[0] for words in examples} == {"ttft"}
    return [words[1:] for words in examples]


def test_the_overview_lists_every_command():
    assert re.findall(r"^  (\w+)", help_of(None), re.M) == COMMANDS


@each_help
def test_help_fits_80_columns_and_has_no_placeholder_left(command):
    text = help_of(command)
    assert [line for line in text.splitlines() if len(line) > 80 or "{" in line] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_three_ways_to_ask_give_the_same_help(command):
    assert ttft.run("help", command).stdout == ttft.run(command, "-h").stdout == help_of(command)


@each_help
def test_the_parser_accepts_every_example(command):
    """Options are parsed in order, so a last --help ends ttft before it traces or sends."""
    for words in examples_of(command):
        options = words[: words.index("--")] if "--" in words else words
        # The second still stops ttft if an option takes the first as its value.
        result = ttft.run(*options, "--help", "--help")
        assert (result.returncode, result.stdout) == (0, help_of(words[0])), result.stderr


@pytest.mark.parametrize("command", [None, *sorted(READ_ONLY_FILES)])
def test_the_examples_that_only_read_files_work(command, tmp_path):
    for name, source in FILES.items():
        shutil.copy(ROOT / source, tmp_path / name)
    examples = [words for words in examples_of(command) if words[0] in READ_ONLY_FILES]
    assert examples
    for words in examples:
        result = ttft.run(*words, cwd=tmp_path)
        assert result.returncode in ((0, 3) if "--slo" in words else (0,)), (words, result.stderr)
        assert result.stdout or (tmp_path / words[words.index("-o") + 1]).stat().st_size


@pytest.mark.parametrize("command", sorted(READ_ONLY_FILES))
def test_help_lists_exactly_the_formats_that_a_command_can_write(command):
    listed = re.search(r"--format=FORMAT +write (.*?)\(", help_of(command), re.S)[1]
    for name in "table", "json", "jsonl", "csv", "html", "perfetto", "folded":
        is_refused = "cannot be written" in ttft.run(command, "--format", name).stderr
        assert is_refused != (name in re.findall(r"\w+", listed))
