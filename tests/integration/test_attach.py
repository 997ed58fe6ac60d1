"""attach and run as commands: finding the server, stopping, and failing."""

import json
import os
import signal
import stat
import subprocess
import sys
import textwrap

import pytest

from support import client, server, ttft
from support.fleet import OWN_PIDS
from support.server import TESTS

pytestmark = pytest.mark.usefixtures("_bpf")


def one_line(result, code, *words):
    assert result.returncode == code, result.stderr
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("ttft: tracing")]
    assert line.startswith("ttft: ")
    assert "; " in line, "a cause and a hint"
    assert all(word in line for word in words), line


def start(*arguments, prefix=(), **options):
    command = [*prefix, ttft.BINARY, "attach", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    process = subprocess.Popen(command, **options)
    assert process.stderr.readline().startswith("ttft: tracing")
    return process


def finish(process):
    stderr = process.stderr.read()
    return subprocess.CompletedProcess([], process.wait(30), None, stderr)


def test_discovery_in_a_pid_namespace(tmp_path):
    script = """
        import pathlib, sys
        from support import client, server, ttft
        a, b = (pathlib.Path(sys.argv[1], name) for name in "ab")
        a.mkdir(), b.mkdir()
        result = ttft.run("attach")
        assert result.returncode == 1 and "found no vLLM, " in result.stderr, result
        with server.simulator(a) as first:
            def finds(*target):
                with ttft.Trace(a, *target) as trace:
                    client.ask(first, client.chat_request())
                assert f"vLLM (pid {first.pid}, port {first.port}, 2 processes" in trace.log
                assert (trace.record["pid"], trace.record["join"]) == (first.pid, "exact")
            finds()
            with server.simulator(b) as second:
                result = ttft.run("attach")
                assert result.returncode == 1, result
                assert f"pid {first.pid} on port {first.port}" in result.stderr, result
                assert f"pid {second.pid} on port {second.port}" in result.stderr, result
                finds("--port", first.port)
                children = pathlib.Path(f"/proc/{first.pid}/task/{first.pid}/children")
                finds("-p", children.read_text().strip())
        assert "no process listens" in ttft.run("attach", "--port", 9).stderr
    """
    command = [*OWN_PIDS, sys.executable, "-c", textwrap.dedent(script), tmp_path]
    subprocess.run(command, check=True, cwd=TESTS, timeout=120)


def test_a_server_in_its_own_namespaces(tmp_path):
    with (
        server.simulator(tmp_path, prefix=OWN_PIDS, own_network=True) as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        assert os.readlink(f"/proc/{running.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        client.ask(running, client.chat_request())
        os.killpg(running.pid, signal.SIGKILL)
    assert (trace.record["join"], trace.record["unattributed_ms"]) == ("exact", 0)


def test_count_gives_that_many_live_and_replayed(tmp_path, simulator):
    with ttft.Trace(tmp_path, simulator.pid, "--count", 3, "--label", "gpu=none") as trace:
        client.ask_all(simulator, [client.chat_request()] * 8, 8)
        trace.process.wait(10)
    assert len(trace.records) == 3
    assert ttft.report(trace.capture)["runs"][0]["labels"] == {"gpu": "none"}


@pytest.mark.timing
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "duration", "exit"])
def test_each_way_to_stop_gives_the_rows_and_a_summary(tmp_path, stop):
    with server.simulator(tmp_path) as running:
        process = start(running.pid, "--duration", "2s" if stop == "duration" else "1m")
        client.ask(running, client.chat_request())
        assert process.stdout.readline().startswith("time")
        assert process.stdout.readline().endswith(" ok\n")  # flushed while it runs
        if stop == "exit":
            running.stop()
        elif stop != "duration":
            process.send_signal(getattr(signal, stop))
        assert "1 request: 1 ok; 0 events lost" in process.stdout.read()
        assert finish(process).returncode == 0


def test_a_capture_is_private_belongs_to_the_sudo_user_and_spares_the_last(tmp_path, simulator):
    capture = tmp_path / "a.ttft"
    capture.write_text("earlier")
    env = {**os.environ, "SUDO_UID": "1234", "SUDO_GID": "5678"}
    assert (
        ttft.run("attach", simulator.pid, "--duration", "0.1", "-w", capture, env=env).returncode
        == 0
    )
    status = capture.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o600, 1234, 5678)
    assert (tmp_path / "a.ttft.old").read_text() == "earlier"


def test_a_capture_behind_a_link_is_spared_and_private_too(tmp_path, simulator):
    (tmp_path / "real").write_text("earlier")
    (tmp_path / "link").symlink_to("real")
    ttft.run("attach", simulator.pid, "--duration", "0.1", "-w", tmp_path / "link")
    assert (tmp_path / "real.old").read_text() == "earlier"
    assert stat.S_IMODE((tmp_path / "link").stat().st_mode) == 0o600


def test_two_spellings_of_one_output_are_refused(tmp_path, simulator):
    one_line(ttft.run("attach", simulator.pid, "-o", "a", "-w", "./a", cwd=tmp_path), 1, "both")


def test_no_such_process(tmp_path):
    earlier = tmp_path / "a.ttft"
    earlier.write_text("earlier")
    one_line(
        ttft.run("attach", 2**31 - 1, "-w", earlier, "-o", earlier.with_suffix("")), 1, "no process"
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_no_privilege(simulator):
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    one_line(ttft.run("attach", simulator.pid, prefix=powerless), 1, "sudo")
    one_line(ttft.run("run", "--", "true", prefix=powerless), 125, "sudo")


def test_the_documented_capabilities_are_enough(tmp_path, simulator):
    least = ["setpriv", "--bounding-set=-all,+bpf,+perfmon,+sys_ptrace,+dac_read_search"]
    with ttft.Trace(tmp_path, simulator.pid, prefix=least) as trace:
        client.ask(simulator, client.chat_request())
    assert (trace.record["join"], trace.record["unattributed_ms"]) == ("exact", 0)


def test_root_of_a_user_namespace_may_not_use_bpf(simulator):
    one_line(ttft.run("attach", simulator.pid, prefix=["unshare", "-Ur"]), 1, "not allowed")


def test_no_btf(simulator):
    hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf && exec "$@"', "-"]
    one_line(ttft.run("attach", simulator.pid, prefix=hide), 1, "CONFIG_DEBUG_INFO_BTF")


@pytest.mark.parametrize("option", ["-w", "-o"])
def test_a_full_disk_loses_nothing_that_was_recorded(tmp_path, simulator, option):
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    disk.mkdir()
    script = f'mount -t tmpfs -o size=8k none {disk}; "$@"; code=$?; cp {disk}/f {copy}; exit $code'
    other = ["-o", tmp_path / "live"] if option == "-w" else ["-w", tmp_path / "whole"]
    prefix = ["unshare", "-m", "sh", "-c", script, "-"]
    process = start(simulator.pid, "-f", "jsonl", option, disk / "f", *other, prefix=prefix)
    for _ in range(30):
        if process.poll() is None:
            client.ask_all(simulator, [client.chat_request(max_tokens=20)] * 8, 8)
    result = finish(process)
    result.stderr = result.stderr.split("vLLM (")[0]  # the summary follows
    one_line(result, 1, "No space left", "free some space")
    capture, live = (copy, other[1]) if option == "-w" else (other[1], copy)
    replayed = [r for r in ttft.report(capture)["requests"] if r["outcome"] == "ok"]
    shared = min(len(replayed), len(server.read_jsonl(live)))
    assert shared > 3
    assert {r["id"] for r in replayed[:3]} <= {r["id"] for r in server.read_jsonl(live)}


def test_a_closed_pipe_still_finishes_the_capture(tmp_path, simulator):
    process = start(simulator.pid, "-w", tmp_path / "a.ttft")
    process.stdout.close()
    client.ask(simulator, client.chat_request())
    one_line(finish(process), 1, "Broken pipe")
    result = ttft.run("report", tmp_path / "a.ttft", "-f", "jsonl")
    assert (json.loads(result.stdout)["outcome"], result.stderr) == ("ok", "")


@pytest.mark.parametrize("channel", [[], ["--tcp-channel"]], ids=["unix", "tcp"])
def test_run_follows_a_server_from_its_birth_and_passes_signals_on(tmp_path, channel):
    with ttft.simulator_under_run(tmp_path, [], "--async-scheduling", *channel) as (trace, running):
        client.ask(running, client.chat_request(1000))
    assert (trace.record["join"], trace.record["unattributed_ms"]) == ("exact", 0)
    run = ttft.report(trace.capture)["runs"][0]
    assert (run["engine"], run["port"], run["scheduling"]) == ("vllm", running.port, "async")


def test_run_gives_the_commands_code_and_keeps_its_output_out_of_the_results():
    result = ttft.run("run", "-f", "json", "sh", "-c", "echo noise; exit 7")
    assert (result.returncode, json.loads(result.stdout)["requests"]) == (7, [])
    assert "noise" in result.stderr
    assert ttft.run("run", "--", "sh", "-c", "kill -9 $$").returncode == 128 + 9
    assert ttft.run("run", "--", "/no/such/program").returncode == 127
    late = ttft.run("run", "--duration", "10ms", "--", "sh", "-c", "sleep 0.5; exit 3")
    assert late.returncode == 3


def test_run_does_not_start_a_command_that_it_cannot_record(tmp_path):
    result = ttft.run("run", "-w", tmp_path / "no/a.ttft", "--", "touch", tmp_path / "ran")
    one_line(result, 125, "cannot write")
    assert not (tmp_path / "ran").exists()


def test_a_clients_text_stays_text(tmp_path, simulator):
    hostile = '=HYPERLINK("x",1)\\'
    with ttft.Trace(tmp_path, simulator.pid) as trace:
        request = client.chat_request(headers={"X-Request-Id": hostile}, model="é\033[2J\n😀")
        client.ask(simulator, request)
    assert (trace.record["request_id"], trace.record["model"]) == (hostile, "é\033[2J\n😀")
    assert trace.record["join"] == "exact"
    sheet = ttft.run("report", trace.capture, "-f", "csv").stdout
    assert ',"\'=HYPERLINK(""x"",1)\\",' in sheet
    assert sheet.count("\n") == 2
    assert "\033" not in sheet + trace.output.read_text() + ttft.run("report", trace.capture).stdout
