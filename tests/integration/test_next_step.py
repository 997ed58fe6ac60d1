"""The 'ttft explain' command that a report suggests names the user's own captures, and runs."""

import html
import os
import re
import shutil
import signal
import subprocess

import pytest

from support import causes, server, ttft
from support.causes import named
from support.server import TESTS

CAPTURE = TESTS / "data/format-1.ttft"
PIECES = sorted((TESTS / "data").glob("format-1-piece-*.ttft"))


def follow_hint(table, folder, **options):
    """Runs the suggested command in a shell, and returns the captures as the hint spelled them."""
    command, names, id_ = re.search(r"^Next: (ttft explain (.+) --id (\S+))$", table, re.M).groups()
    script = f'ttft() {{ "$0" "$@"; }}; {command}'
    shell = ["bash", "-c", script, ttft.SANITIZED.resolve()]
    result = subprocess.run(shell, cwd=folder, capture_output=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    assert f"Request {id_}:".encode() in result.stdout
    return names


def names_on_page(page):
    return html.unescape(re.search(r'<meta name="captures" content="([^"<>]*)">', page)[1])


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        (b"run.ttft", "run.ttft"),
        (b"-run.ttft", "./-run.ttft"),
        ("it's $é*.ttft".encode(), r"'it'\''s $é*.ttft'"),
        (b'"><b>&amp;', "'\"><b>&amp;'"),
        (b"a\x1b[2J\n'\xff", r"$'a\033\1332J\012\047\377'"),
    ],
)
def test_a_replay_names_its_file_for_a_shell(tmp_path, name, spelled):
    name = os.fsdecode(name)
    shutil.copy(CAPTURE, tmp_path / name)
    assert follow_hint(ttft.run("report", "--", name, cwd=tmp_path).stdout, tmp_path) == spelled
    page = ttft.run("report", "-f", "html", "--", name, cwd=tmp_path).stdout
    assert names_on_page(page) == spelled


def test_many_files_become_a_pattern_only_if_it_matches_no_other(tmp_path):
    names = [f"host-{number}" for number in range(5)]
    for name, source in zip(names, [*PIECES, CAPTURE, CAPTURE], strict=True):
        shutil.copy(source, tmp_path / name)
    assert follow_hint(ttft.run("report", *names, cwd=tmp_path).stdout, tmp_path) == "host-*"
    (tmp_path / "host-notes").write_text("not a capture")
    table = ttft.run("report", *names, cwd=tmp_path).stdout
    assert follow_hint(table, tmp_path).split() == names


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_pipe_has_to_be_given_again(tmp_path, name):
    table = ttft.run("report", name, input=CAPTURE.read_bytes(), text=False).stdout.decode()
    assert "pipe the same capture" in table
    assert follow_hint(table, tmp_path, input=CAPTURE.read_bytes()) == "-"


def test_the_page_of_compare_names_only_the_servers_capture():
    files = "aiperf.jsonl.gz", "aiperf.ttft"
    page = ttft.run("compare", *files, "-f", "html", cwd=TESTS / "data/clients").stdout
    assert names_on_page(page) == "aiperf.ttft"


def live_table(folder, running, *options):
    """Traces more requests than the engine runs at once, which gives a finding."""
    command = [ttft.SANITIZED.resolve(), "attach", str(running.pid), "--quiet", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        try:
            assert any(line.startswith("ttft: tracing") for line in process.stderr)
            causes.play(running, *[(0, named(f"r{n}", max_tokens=30)) for n in range(4)])
        finally:
            process.send_signal(signal.SIGINT)
        return process.communicate(timeout=30)[0]


@pytest.mark.usefixtures("_bpf")
def test_a_live_run_names_what_it_wrote_or_asks_for_a_capture(tmp_path):
    with server.simulator(tmp_path, "--max-num-seqs", 1) as running:
        table = live_table(tmp_path, running, "-w", "my run.ttft")
        assert follow_hint(table, tmp_path) == "'my run.ttft'"
        table = live_table(tmp_path, running, "-w", "my run.ttft", "--rotate", "1K")
        assert follow_hint(table, tmp_path) == "'my run'-*Z-*.ttft"
        table = live_table(tmp_path, running)
    assert "Next: run again with '-w run.ttft'." in table
    assert ttft.width_of(table) <= 100
