"""Servers in containers, traced from the host and from other containers, and with few rights."""

import contextlib
import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from integration import test_profile
from integration.test_agent import MOCKS
from integration.test_doctor import doctor, says
from integration.test_llama import errors_ms
from support import (
    client,
    containers,
    fleet,
    gguf,
    llama,
    nginx,
    secure,
    server,
    trtllm,
    truth,
    ttft,
    vllm,
)
from support.containers import container, started, with_only
from support.fleet import Metrics, TraceAll, in_own_pids, within
from support.server import wait_for

pytestmark = pytest.mark.usefixtures("_bpf")

PROBES = ["BPF", "PERFMON"]
INSIDE = ["SYS_PTRACE", "DAC_READ_SEARCH"]
PLACES = pytest.mark.parametrize("place", ["host", "debug container"])


def on_host_clock(log):
    times = ("submitted", "start", "end")
    return [
        entry | {name: entry[name] - containers.CLOCK_AHEAD_S for name in times if name in entry}
        for entry in log
    ]


def trace_from(place, folder, running, requests, *options, in_flight=8):
    """In a debug container ttft finds the server itself. No signal gets there, so it counts."""
    target, prefix, pid = [running.pid], [], running.pid
    if place == "host":
        pid = containers.first_child(running.pid)
    elif place == "debug container":
        target, prefix, pid = [], containers.debug_container(running), 1
    with ttft.Trace(folder, *target, "--count", len(requests), *options, prefix=prefix) as trace:
        trace.replies = client.ask_all(running, requests, in_flight)
        trace.process.wait(60)
    assert [(r["pid"], r["outcome"]) for r in trace.records] == [(pid, "ok")] * len(requests)
    return trace


def check_contained(running):
    pid = containers.first_child(running.pid)
    for kind in "pid", "mnt", "net", "user", "time", "uts", "ipc", "cgroup":
        assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    assert os.statvfs(f"/proc/{pid}/root").f_flag & os.ST_RDONLY
    assert Path(f"/proc/{pid}").stat().st_uid == containers.HOST_UID


@pytest.mark.timing
@PLACES
def test_sockets_and_the_agent(tmp_path, place):
    simulator = server.simulator(tmp_path, "--gpu", "v2", own_network=container(tmp_path))
    with started(simulator) as running:
        check_contained(running)
        requests = [client.chat_request(300) for _ in range(10)]
        records = trace_from(place, tmp_path, running, requests, "--gpu").records
    assert all(ttft.is_whole(r) and r["socket_wait_ms"] is not None for r in records)
    truth.check_marks(records, on_host_clock(running.truth()))


@pytest.fixture(scope="module")
def contained_trtllm(_bpf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trtllm")
    with started(trtllm.serve(folder, own_network=container(folder))) as running:
        yield running


@pytest.mark.timing
@PLACES
def test_uprobes(tmp_path, contained_trtllm, place):
    requests = [client.chat_request(100 + 20 * i) for i in range(10)]
    records = trace_from(place, tmp_path, contained_trtllm, requests).records
    for record in records:  # an id starts with the front end's pid, as ttft sees it
        record["engine_request_id"] = "1:" + record["engine_request_id"].split(":")[1]
    truth.check_marks(records, on_host_clock(contained_trtllm.truth()))


@pytest.mark.timing
@PLACES
@pytest.mark.engine("llama.cpp")
def test_uprobes_in_real_llama_server(tmp_path, place):
    port = server.free_port()
    command = llama.command(gguf.write_tiny(tmp_path / "tiny.gguf"), port)
    with started(server.Server(command, port, tmp_path, None, container(tmp_path))) as running:
        requests = [client.chat_request(100 + 20 * i) for i in range(20)]
        trace = trace_from(place, tmp_path, running, requests)
    timings = {reply.id: llama.timings_of(reply) for reply in trace.replies}
    pairs = [(record, timings[record["response_id"]]) for record in trace.records]
    assert truth.percentile(errors_ms(pairs), 80) < 5


@pytest.mark.timing
def test_tls_from_both_places(tmp_path):
    port, certificate = server.free_port(), nginx.write_certificate(tmp_path)
    command = [sys.executable, "-m", "support.secure", port, "--ssl-certfile", certificate]
    env = {"PYTHONPATH": server.PYTHONPATH}
    serving = server.Server(command, port, tmp_path, env, container(tmp_path))
    with started(secure.speak_tls(serving, certificate)) as running:
        for place, *target in ["host"], ["debug container", "--port", port]:
            trace = trace_from(
                place, tmp_path, running, [client.chat_request(wait_ms=100)], *target
            )
            assert truth.about(trace.record["server_ttft_ms"], 100)


@pytest.mark.timing
@pytest.mark.full
@pytest.mark.engine("vllm")
def test_real_vllm_is_as_accurate_as_outside(tmp_path):
    """The load and the 1.5 ms are test_vllm.py's. A plain server takes turns, to show the noise."""
    outside, inside = within(tmp_path), within(tmp_path)
    serving = vllm.with_sleeping_worker("vllm", inside, own_network=container(inside))
    records = {"plain": [], "host": [], "debug container": []}
    with started(serving) as running, vllm.with_sleeping_worker("vllm", outside) as plain:
        check_contained(running)
        says(doctor(running.pid), "parts", "ok: ")
        for each in plain, running:
            client.ask_all(each, client.mixed_requests(16), 8)
        for place in [*records] * 2:
            traced = plain if place == "plain" else running
            trace = trace_from(place, tmp_path, traced, client.mixed_requests(200), in_flight=32)
            assert re.search(r"vLLM \d.*, async scheduling\)", trace.log)
            records[place] += trace.records
    worst = {}
    for place, seen in records.items():
        assert {(r["join"], r["unattributed_ms"]) for r in seen} == {("exact", 0)}
        log = plain.truth() if place == "plain" else on_host_clock(running.truth())
        errors = truth.errors_ms(seen, log)
        p95 = {name: round(truth.percentile(values, 95), 2) for name, values in errors.items()}
        print(f"\n{place}: error at p95, in ms: {p95}")
        worst[place] = max(p95.values())
    assert max(worst.values()) <= max(1.5, 1.5 * worst["plain"])


def test_a_port_leads_to_a_forking_server_that_is_pid_1(tmp_path):
    script = """
        import http.server, os, sys
        listener = http.server.HTTPServer(("127.0.0.1", 80), http.server.BaseHTTPRequestHandler)
        if os.fork() and os.fork():
            print(flush=True)
        sys.stdin.read()
    """.replace("\n        ", "\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*container(tmp_path), sys.executable, "-c", script], **pipes) as forking:
        forking.stdout.readline()
        options = {"prefix": containers.debug_container(forking), "binary": ttft.BINARY}
        result = ttft.run("attach", "--port", 80, "--duration", "10ms", **options)
    assert "(pid 1, port 80, 3 processes)" in result.stderr


@in_own_pids
def test_a_daemonset_names_pods_and_keeps_their_series_apart(tmp_path):
    """The two are alike in all but their cgroups, which lie outside ttft's cgroup namespace."""
    uids = [f"{digit * 8}-0b4d-4c6e-8f70-123456789abc" for digit in "12"]
    ids = ["a1" * 32, "b2" * 32]
    paths = [
        f"kubepods.slice/kubepods-pod{uids[0].replace('-', '_')}.slice/crio-{ids[0]}.scope",
        f"kubepods/burstable/pod{uids[1]}/{ids[1]}",
    ]
    with contextlib.ExitStack() as stack:
        pods = []
        for path in paths:
            folder = within(tmp_path)
            prefix = [*stack.enter_context(containers.cgroup(path)), *container(folder)]
            command, env = server.simulator_command(8000), {"PYTHONPATH": server.PYTHONPATH}
            pods.append(
                stack.enter_context(started(server.Server(command, 8000, folder, env, prefix)))
            )
        collector = stack.enter_context(fleet.collector(tmp_path))
        own = [*stack.enter_context(containers.cgroup("ttft")), "unshare", "--cgroup", "--mount"]
        otlp = ["--otlp", f"http://127.0.0.1:{collector.port}"]
        with TraceAll(tmp_path, *otlp, prefix=own) as trace:
            trace.await_count(2)
            for count, pod in enumerate(pods, 1):
                client.ask_all(pod, [client.chat_request()] * count, 1)
            trace.await_records(3)
            metrics = Metrics(trace.port)
    metrics.lint()
    expected = [(uids[0], ids[0]), (uids[1], ids[1]), (uids[1], ids[1])]
    assert [(record["pod"], record["container"]) for record in trace.records] == expected
    for count, (uid, id_) in enumerate(zip(uids, ids, strict=True), 1):
        assert metrics.sum("ttft_requests_total", k8s_pod_uid=uid, container_id=id_) == count
    spans = [span["attributes"] for span in collector.truth() if "ttft.id" in span["attributes"]]
    assert sorted((span["k8s.pod.uid"], span["container.id"]) for span in spans) == expected


def check_least(works, needed, besides=()):
    """Those that must fail come first, since an agent that has been loaded stays."""
    for missing in needed:
        assert not works(with_only(*besides, *set(needed) - {missing})), missing
    assert works(with_only(*besides, *needed))


def trace_with(prefix, folder, running, *options, request=None):
    """None if ttft refuses to start."""
    trace = ttft.Trace(folder, running.pid, *options, prefix=prefix)
    wait_for(lambda: trace.log or trace.process.poll() is not None, "a first line")
    if "BPF needs root" in trace.log:
        assert trace.process.wait(30) == 1
        return None
    try:
        wait_for(lambda: "ttft: tracing" in trace.log, "the probes")
        client.ask(running, request or client.chat_request())
    finally:
        trace.process.send_signal(signal.SIGINT)
    assert trace.process.wait(30) == 0
    return trace


def gives_every_part(folder, running):
    def works(prefix):
        trace = trace_with(prefix, folder, running)
        return trace and None not in (trace.record["socket_wait_ms"], trace.record["prefill_ms"])

    return works


def test_least_capabilities_for_ones_own_server(tmp_path):
    with server.simulator(tmp_path, prefix=with_only()) as running:
        check_least(gives_every_part(tmp_path, running), PROBES)


def test_least_capabilities_for_another_users_server(tmp_path):
    with started(server.simulator(tmp_path, own_network=container(tmp_path))) as running:
        check_least(gives_every_part(tmp_path, running), INSIDE, besides=PROBES)


@pytest.mark.full
@pytest.mark.parametrize("whose", ["own", "another's"])
def test_least_capabilities_for_a_profile(tmp_path, whose):
    command = [test_profile.build(tmp_path / "program"), port := server.free_port(), 0]
    if whose == "own":
        serving = server.Server([*with_only(), *command], port, tmp_path)
        needed, besides = PROBES, []
    else:
        serving = server.Server(command, port, tmp_path, None, container(tmp_path))
        needed, besides = ["SYS_PTRACE"], PROBES

    def works(prefix):
        request = client.chat_request("here 100")
        trace = trace_with(prefix, tmp_path, serving, "--profile", request=request)
        return trace and test_profile.total(test_profile.folded(trace.capture), "", ";before_token")

    with started(serving):
        check_least(works, needed, besides)


@pytest.mark.full
def test_least_capabilities_for_uprobes(tmp_path, contained_trtllm):
    with trtllm.serve(tmp_path, own_network=[*server.OWN_NETWORK, *with_only()]) as own:
        check_least(gives_every_part(tmp_path, own), ["SYS_ADMIN"])
    works = gives_every_part(tmp_path, contained_trtllm)
    check_least(works, INSIDE, besides=["SYS_ADMIN"])
    # Older kernels differ by their patch level.
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (6, 16):
        assert not works(with_only(*PROBES, *INSIDE))


@pytest.mark.parametrize(
    ("mode", "needed"), [("own", []), ("plain", INSIDE), ("filtered", [*INSIDE, "SYS_ADMIN"])]
)
def test_least_capabilities_for_the_agent(tmp_path, mode, needed):
    prefix = with_only() if mode == "own" else container(tmp_path)
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if mode == "own" and yama.exists() and int(yama.read_text()):
        needed = ["SYS_PTRACE"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*prefix, MOCKS / "victim", mode], **pipes) as victim:
        assert victim.stdout.readline() == b"ready\n"

        def works(rights):
            options = ["--gpu", "--probes", "none", "--duration", "10ms"]
            result = ttft.run("attach", victim.pid, *options, prefix=rights, binary=ttft.BINARY)
            return "GPU kernels are on" in result.stderr

        check_least(works, needed)
    assert victim.returncode == 0
