"""ttft attach PID PID..."""

import os
import re
import shlex
import signal
import subprocess

import pytest

from integration.test_attach import one_line
from integration.test_process_trees import mock
from support import client, fleet, ttft
from support.fleet import TraceSeveral
from support.processes import process_tree
from support.server import wait_for

pytestmark = pytest.mark.usefixtures("_bpf")


def advised_captures(log):
    return re.search(r"Read them together with: ttft report (.*)", log)[1]


def test_each_has_a_capture_and_the_last_line_names_them_all(tmp_path, simulator, quick):
    (folder := tmp_path / "it's spaced").mkdir()
    with TraceSeveral(folder, simulator.pid, quick.pid) as trace:
        trace.await_server(quick)
        client.ask_all(simulator, [client.chat_request()] * 3, 1)
        client.ask(quick, client.chat_request())
        trace.await_records(4)
    named = shlex.split(advised_captures(trace.log))
    assert sorted(named) == list(map(str, trace.captures))
    assert named[0] == str(trace.capture)
    assert f"pid {quick.pid} goes to {named[1]}" in trace.log
    first, second = (ttft.report(path)["requests"] for path in named)
    assert [(r["pid"], r["join"]) for r in first] == [(simulator.pid, "exact")] * 3
    assert [r["pid"] for r in second] == [quick.pid]


@pytest.mark.parametrize("first_to_exit", [0, 1])
def test_the_trace_goes_on_until_the_last_has_exited(tmp_path, first_to_exit):
    with fleet.quick_server(tmp_path) as a, fleet.quick_server(tmp_path) as b:
        early, late = (b, a) if first_to_exit else (a, b)
        with TraceSeveral(tmp_path, a.pid, b.pid) as trace:
            client.ask(early, client.chat_request())
            early.stop()
            wait_for(lambda: "has exited" in trace.log, "the exit")
            client.ask(late, client.chat_request())
            late.stop()
            trace.process.wait(30)
    assert [record["pid"] for record in trace.records] == [early.pid, late.pid]


def test_pids_of_one_server_count_once(simulator):
    pids = [*process_tree(simulator.pid)[::-1], simulator.pid]
    assert len(pids) > 2
    # This format takes only one server.
    result = ttft.run("attach", *pids, "--duration", "1ms", "--format", "perfetto", text=False)
    assert (result.returncode, result.stderr.count(b"ttft: tracing")) == (0, 1), result.stderr


@pytest.mark.parametrize("order", [1, -1])
def test_a_shell_and_its_child_count_once(tmp_path, order):
    running = mock(tmp_path, "other")
    with subprocess.Popen(["sh", "-c", f"{running.line}; true"], process_group=0) as shell:
        try:
            running.await_health(shell)
            pids = process_tree(shell.pid)[::order]
            result = ttft.run("attach", *pids, "--duration", "1ms")
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
    traced = re.findall(r"ttft: tracing .* \(pid (\d+),.* (\d) process", result.stderr)
    assert traced == [(str(shell.pid), "2")]


def test_rotated_captures_are_given_as_a_pattern(tmp_path, simulator, quick):
    options = ["--duration", "1ms", "-w", "a.ttft", "--rotate", "1M"]
    result = ttft.run("attach", simulator.pid, quick.pid, *options, cwd=tmp_path)
    captures = tmp_path.glob(advised_captures(result.stderr))
    assert {run["pid"] for run in ttft.report(*captures)["runs"]} == {simulator.pid, quick.pid}


def test_what_several_pids_cannot_go_with(tmp_path, simulator, quick):
    for options, code, hint in [
        (["--port", "1"], 2, "one target"),
        (["--all"], 2, "one target"),
        (["--profile"], 2, "with several pids, add -w"),
        (["--format", "perfetto"], 2, "with several pids, add -w"),
        (["-w", "-", "-o", tmp_path / "out"], 2, "for each server"),
        (["--gpu", "30s"], 2, "--gpu=30s"),
        (["99999999", "-w", tmp_path / "out"], 1, "no process 99999999"),
    ]:
        one_line(ttft.run("attach", simulator.pid, quick.pid, *options), code, hint)
    assert not (tmp_path / "out").exists()
