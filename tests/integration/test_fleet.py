"""attach --all, in a pid namespace of its own, and what deploy/ holds."""

import collections
import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from integration.test_attach import one_line
from support import client, fleet, gguf, llama, server, trtllm, ttft, vllm
from support.fleet import Metrics, TraceAll, in_own_pids, within
from support.processes import read_each
from support.server import ROOT, wait_for

pytestmark = pytest.mark.usefixtures("_bpf")
UNIT = (ROOT / "deploy/ttft.service").read_text()


def ask_at_once(servers, requests_of):
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda each: client.ask_all(each, requests_of(each), 4), servers))


def descriptors(trace):
    pids = trace.process.pid, ttft.parser_of(trace.process.pid)
    return sorted(name for pid in pids for name in read_each(f"/proc/{pid}/fd", os.readlink))


def setting(name):
    return re.search(rf"^{name}=(.*)", UNIT, re.M)[1]


def units_capabilities():
    names = [name.removeprefix("CAP_").lower() for name in setting("CapabilityBoundingSet").split()]
    return ["setpriv", "--no-new-privs", "--bounding-set=-all,+" + ",+".join(names)]


@in_own_pids
def test_servers_come_and_go_and_are_never_confused(tmp_path):
    def simulator():
        # Its engine's ids are then the client's, and so the same in every server.
        return server.simulator(within(tmp_path), "--layout", "0.10.2")

    def requests_of(running):
        size = 100 + running.pid
        return [client.chat_request(size, {"X-Request-Id": f"r{i}"}) for i in range(12)]

    with TraceAll(tmp_path) as trace:
        trace.await_count(0)
        with simulator() as first:
            trace.await_server(first)
            links = descriptors(trace).count("anon_inode:bpf_link")
            with simulator() as second:
                trace.await_server(second)
                assert descriptors(trace).count("anon_inode:bpf_link") == links > 0
                ask_at_once([first, second], requests_of)
                second.process.kill()  # its engine stays
                trace.await_count(1)
                with simulator() as third:
                    trace.await_server(third)
                    ask_at_once([first, third], requests_of)
        trace.await_count(0)
        metrics = Metrics(trace.port)
    counts = {first: 24, second: 12, third: 12}
    for running, count in counts.items():
        own = [record for record in trace.records if record["pid"] == running.pid]
        assert (
            len(own) == metrics.sum("ttft_requests_total", server_port=str(running.port)) == count
        )
        kinds = {(r["outcome"], r["join"], r["prompt_tokens"], r["unattributed_ms"]) for r in own}
        assert kinds == {("ok", "exact", 100 + running.pid, 0)}, kinds
        (capture,) = [path for path in trace.captures if path.stem.endswith(f"-{running.pid}")]
        assert ttft.report(capture)["runs"][0]["port"] == running.port
    assert len(trace.captures) == trace.log.count("has exited") == 3, trace.log
    assert "48 requests: 48 ok; 0 events lost" in trace.log


@in_own_pids
def test_count_is_over_all_servers(tmp_path):
    with fleet.quick_server(tmp_path) as a, fleet.quick_server(tmp_path) as b:
        with TraceAll(tmp_path, "--count", 3) as trace:
            trace.await_count(2)
            # One server then reaches the limit in the turn in which the other has records too.
            trace.process.send_signal(signal.SIGSTOP)
            ask_at_once([a, b], lambda _: [client.chat_request()] * 4)
            time.sleep(0.2)
            trace.process.send_signal(signal.SIGCONT)
            trace.process.wait(30)
        assert len(trace.records) == 3


@in_own_pids
def test_two_servers_on_one_port_and_then_a_third(tmp_path):
    with TraceAll(tmp_path) as trace:
        with fleet.quick_server(tmp_path) as a, fleet.quick_server(tmp_path, a.port) as b:
            wait_for(b.log.read_text, "it to listen")
            trace.await_count(2)
            client.ask_all(a, [client.chat_request()] * 40, 1)
        with fleet.quick_server(tmp_path, a.port) as c:
            trace.await_server(c)
            client.ask(c, client.chat_request())
    assert [record["outcome"] for record in trace.records] == ["ok"] * 41
    for running in a, b, c:
        (capture,) = [path for path in trace.captures if path.stem.endswith(f"-{running.pid}")]
        assert {record["pid"] for record in ttft.report(capture)["requests"]} == {running.pid}
    assert trace.records[-1]["socket_wait_ms"] is not None


@in_own_pids
def test_a_loss_is_counted_for_its_own_server(tmp_path):
    with (
        fleet.quick_server(tmp_path) as busy,
        fleet.quick_server(tmp_path) as calm,
        TraceAll(tmp_path, "--buffer", "64K") as trace,
    ):
        trace.await_count(2)
        trace.process.send_signal(signal.SIGSTOP)
        client.ask_all(busy, [client.chat_request(10_000)] * 20, 1)
        trace.process.send_signal(signal.SIGCONT)
        lost = wait_for(lambda: Metrics(trace.port).sum("ttft_events_lost_total"), "the loss")
    runs = {run["pid"]: run for run in ttft.report(*trace.captures)["runs"]}
    assert lost >= runs[busy.pid]["events_lost"] > runs[calm.pid]["events_lost"] + 20


def restart(folder, trace, count):
    with contextlib.ExitStack() as stack:
        starting = [fleet.quick_server(folder) for _ in range(count)]
        servers = [stack.enter_context(each) for each in starting]
        trace.await_count(count)
        ask_at_once(servers, lambda _: [client.chat_request()])
    trace.await_count(0)


@in_own_pids
def test_restarts_leave_nothing_behind(tmp_path):
    # The sanitizer looks for leaks.
    with TraceAll(tmp_path) as trace:
        trace.await_count(0)
        for _ in range(2):
            restart(tmp_path, trace, 10)
        assert not [name for name in descriptors(trace) if re.search("pidfd|ttft$|cgroup", name)]
    assert "20 requests: 20 ok" in trace.log
    assert "does not list the first 4 servers" in trace.log


@pytest.mark.full
@in_own_pids
def test_memory_is_level_over_many_restarts(tmp_path):
    sizes_kib = []
    with TraceAll(tmp_path, binary=ttft.BINARY) as trace:
        for _ in range(30):
            restart(tmp_path, trace, 10)
            pids = trace.process.pid, ttft.parser_of(trace.process.pid)
            status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
            sizes_kib.append(sum(map(int, re.findall(r"RssAnon:\s+(\d+)", status))))
    print("KiB after each 10 restarts:", sizes_kib)
    assert max(sizes_kib) < min(sizes_kib[9] + 2048, 32 * 1024), sizes_kib


@in_own_pids
def test_with_no_server_there_is_still_a_summary(tmp_path):
    result = ttft.run("attach", "--all", "--duration", "0.1", "-f", "json", "-w", tmp_path / "a")
    assert (result.returncode, json.loads(result.stdout)["requests"]) == (0, []), result
    assert not list(tmp_path.iterdir())
    assert "0 requests" in ttft.run("attach", "--all", "--duration", "0.1").stdout
    assert ttft.run("attach", "--all", "--duration", "0.1", "-f", "html").returncode == 0
    assert ttft.run("attach", "--all", "--duration", "0.1", "--slo", "ttft.p99=1s").returncode == 4


@in_own_pids
def test_what_all_cannot_go_with(tmp_path):
    for options, hint in [
        (["1"], "one target"),
        (["--port", "1"], "one target"),
        (["--gpu"], "--gpu PID"),
        (["--profile"], "add -w"),
        (["--format", "folded"], "add -w"),
        (["-w", "-", "-o", tmp_path / "out"], "for each server"),
    ]:
        one_line(ttft.run("attach", "--all", *options), 2, hint)
    one_line(ttft.run("attach", "--all", "-w", tmp_path / "no/a.ttft"), 1, "cannot write")


def check_engines(trace, servers):
    """servers gives each one's engine."""
    for running in servers:
        trace.await_server(running)
    ask_at_once(servers, lambda _: client.mixed_requests(12))
    trace.await_records(12 * len(servers))
    kinds = collections.Counter((r["engine"], r["outcome"], r["join"]) for r in trace.records)
    assert kinds == {(engine, "ok", "exact"): 12 for engine in servers.values()}, kinds
    assert all(record["prefill_ms"] for record in trace.records)


@pytest.mark.engine("llama.cpp")
@in_own_pids
def test_two_engines_with_uprobes_under_the_units_capabilities(tmp_path):
    with (
        llama.serve(gguf.write_tiny(tmp_path / "tiny.gguf"), within(tmp_path)) as first,
        trtllm.serve(within(tmp_path)) as second,
        TraceAll(tmp_path, prefix=units_capabilities()) as trace,
    ):
        check_engines(trace, {first: "llama.cpp", second: "tensorrt-llm"})


@pytest.mark.full
@pytest.mark.engine("vllm")
@in_own_pids
def test_real_vllm_is_followed_from_its_start_to_its_exit(tmp_path):
    with fleet.collector(tmp_path) as collector:
        with TraceAll(tmp_path, "--otlp", f"127.0.0.1:{collector.port}") as trace:
            with vllm.with_sleeping_worker("vllm", within(tmp_path)) as running:
                check_engines(trace, {running: "vllm"})
            trace.await_count(0)
            assert Metrics(trace.port).sum("ttft_requests_total") == 12
        assert [span["name"] for span in collector.truth()].count("prefill") == 12
    assert len(trace.captures) == 1, trace.log


def units_command(folder, binary=ttft.BINARY, **variables):
    """Expands ExecStart as systemd does. variables are those of /etc/default/ttft."""
    unit = UNIT.replace("/var/lib/ttft", str(folder))
    lines = re.findall(r"^Environment=(.*)", unit, re.M)
    variables = dict(shlex.split(line)[0].split("=", 1) for line in lines) | variables
    command = ["env", *(f"{name}={value}" for name, value in variables.items())]
    for word in shlex.split(setting("ExecStart").replace("/usr/local/bin/ttft", str(binary))):
        command += shlex.split(variables[word[1:]]) if word[0] == "$" else [word.replace("$$", "$")]
    return command


@pytest.mark.parametrize("own", ["-w a.ttft", "--label 'a=b c' --write=a.ttft", "--label 'a=b c'"])
def test_the_unit_does_not_make_a_flight_recording_of_the_users_own_capture(tmp_path, own):
    command = units_command(tmp_path, 'printf "%s\\n"', TTFT_OPTIONS=own)
    words = subprocess.check_output(command, text=True).splitlines()
    assert words[-len(shlex.split(own)) :] == shlex.split(own)
    assert ("ttft_ms>2000" in words) == ("a.ttft" not in own)


@in_own_pids
def test_the_units_and_the_daemonsets_commands_trace(tmp_path):
    _, daemonset = yaml.safe_load_all((ROOT / "deploy/daemonset.yaml").read_text())
    pod = daemonset["spec"]["template"]["spec"]["containers"][0]["args"]

    def pods_command(folder):
        return [ttft.BINARY, *(word.replace("/var/lib/ttft", str(folder)) for word in pod)]

    with server.simulator(tmp_path, own_network=True) as running:
        for command_for in units_command, pods_command:
            folder = within(tmp_path)
            # Its own network keeps the fixed port off the host's.
            command = [*server.OWN_NETWORK, *units_capabilities(), *command_for(folder)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, **pipes) as process:
                assert "tracing every" in process.stderr.readline()
                assert f"pid {running.pid}" in process.stderr.readline()
                client.ask(running, client.chat_request())
                process.terminate()
                assert "1 request: 1 ok" in process.stdout.read()
            assert process.returncode == 0
            assert ttft.report(*folder.iterdir())["summary"]["requests"] == 1


def test_the_alert_rules_pass_promtools_tests_and_name_real_metrics(tmp_path, quick):
    command = [fleet.PROGRAMS / "promtool", "test", "rules", ROOT / "tests/data/alerts-test.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    rules, port = (ROOT / "deploy/alerts.yaml").read_text(), server.free_port()
    with ttft.Trace(tmp_path, quick.pid, "--prometheus", f"127.0.0.1:{port}") as trace:
        client.ask(quick, client.chat_request())
        trace.await_records(1)
        metrics = Metrics(port)
    assert set(re.findall(r"\b(?:ttft|gen_ai)_\w+", rules)) <= {
        name for name, *_ in metrics.samples
    }
    assert set(re.findall(r'le="(.*?)"', rules)) <= metrics.values("le")


def test_the_daemonset_meets_kubernetes_schemas():
    command = [fleet.CHECKERS / "kubernetes-validate", "--strict", ROOT / "deploy/daemonset.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("INFO")) == (0, 2), result


@pytest.mark.full
def test_systemd_accepts_the_unit(tmp_path):
    (tmp_path / "ttft.service").write_text(UNIT.replace("/usr/local/bin/ttft", str(ttft.BINARY)))
    command = ["systemd-analyze", "verify", tmp_path / "ttft.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "ttft.service" in result.stderr) == (0, False), result.stderr
