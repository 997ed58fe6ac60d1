"""How ttft finds routers and proxies, and what it puts on them. Searches run in a pid namespace."""

import collections
import json
import re
import subprocess
import sys
import time

import pytest

from integration.test_fleet import descriptors
from support import client, fleet, routers, server, ttft
from support.fleet import TraceAll, in_own_pids, within
from support.server import wait_for

pytestmark = pytest.mark.usefixtures("_bpf")
TWO_SEARCHES_S = 2.5


def traced_programs(trace):
    return {int(pid): name for name, pid in re.findall(r"tracing (.*) \(pid (\d+),", trace.log)}


def heading_of(trace, running):
    (capture,) = [path for path in trace.captures if path.stem.endswith(f"-{running.pid}")]
    return ttft.run("report", capture).stdout


@in_own_pids
def test_all_finds_a_router_but_plain_attach_takes_the_engine(tmp_path):
    with (
        fleet.quick_server(tmp_path, program="vllm-router") as early,
        fleet.quick_server(tmp_path, program="my-router"),
        fleet.quick_server(tmp_path) as engine,
    ):
        alone = ttft.run("attach", "--duration", "1ms", "-f", "json")
        assert [run["pid"] for run in json.loads(alone.stdout)["runs"]] == [engine.pid]
        with TraceAll(tmp_path) as trace:
            trace.await_server(early)
            with fleet.quick_server(tmp_path, program="litellm") as late:
                trace.await_server(late)
                for each in early, engine, late:
                    client.ask(each, client.chat_request())
            trace.await_count(2)
    names = {early.pid: "vllm-router", engine.pid: "vLLM", late.pid: "litellm"}
    assert traced_programs(trace) == names
    assert [record["pid"] for record in trace.records] == list(names)
    assert trace.log.count("It passes requests on") == 2
    assert f"litellm (pid {late.pid}," in heading_of(trace, late)


@in_own_pids
def test_all_finds_an_engine_that_a_traced_router_starts(tmp_path):
    port = server.free_port()
    (tmp_path / "vllm").write_text(fleet.QUICK_SERVER)
    (tmp_path / "smg").write_text("import subprocess, sys\ninput()\nsubprocess.run(sys.argv[1:])")
    command = [sys.executable, "smg", sys.executable, "vllm", "serve", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, bufsize=0) as router:
        try:
            with TraceAll(tmp_path) as trace:
                trace.await_server(router)
                router.stdin.write(b"\n")
                trace.await_count(2)
        finally:
            router.kill()  # its child ends with the namespace
    assert list(traced_programs(trace).values()) == ["smg", "vLLM"]


@in_own_pids
def test_nginx_is_traced_only_if_it_calls_a_traced_server(tmp_path):
    with (
        routers.network() as net,
        routers.network() as other_net,
        server.simulator(within(tmp_path), own_network=net) as engine,
        fleet.quick_server(tmp_path, None, "shop", net) as shop,
        fleet.quick_server(tmp_path, engine.port, "shop", other_net) as on_same_port,
        routers.nginx(net, tmp_path, [shop.port]),
        routers.nginx(other_net, tmp_path, [on_same_port.port]),
        TraceAll(tmp_path) as trace,
    ):
        trace.await_server(engine)
        # Its first chat leaves a connection to the engine open.
        with routers.nginx(net, tmp_path, [engine.port]) as proxy:
            trace.await_server(proxy)
            client.ask(proxy, client.chat_request())
            time.sleep(TWO_SEARCHES_S)
    assert traced_programs(trace) == {engine.pid: "vLLM", proxy.pid: "nginx"}
    assert f"nginx (pid {proxy.pid}, port {proxy.port}, 3 processes)" in trace.log
    through_proxy = [r["side"] for r in trace.records if r["pid"] != engine.pid]
    assert sorted(through_proxy) == ["client", "server"]


def test_a_starting_router_gets_no_tls_probes_as_a_client_does(tmp_path):
    def count_probes(program):
        (tmp_path / program).write_text("import ssl, sys\nprint(flush=True)\nsys.stdin.read()")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, tmp_path / program], **pipes) as process:
            process.stdout.readline()
            with ttft.Trace(tmp_path, process.pid) as trace:
                return descriptors(trace).count("anon_inode:bpf_link")

    with fleet.quick_server(tmp_path) as plain, ttft.Trace(tmp_path, plain.pid) as trace:
        tracepoints = descriptors(trace).count("anon_inode:bpf_link")
    assert count_probes("client.py") > count_probes("litellm") == tracepoints


def test_a_router_is_not_searched_for_a_gpu(tmp_path):
    with fleet.quick_server(tmp_path, program="smg") as router:
        result = ttft.run("attach", "--gpu", router.pid, "--duration", "1ms")
    (line,) = result.stderr.splitlines()
    assert line.endswith("only the servers behind it show engine time."), line


@pytest.mark.engine("vllm-router")
@in_own_pids
def test_all_finds_real_vllm_router(tmp_path):
    with (
        routers.network() as net,
        server.simulator(within(tmp_path), own_network=net) as engine,
        TraceAll(tmp_path) as trace,
    ):
        trace.await_server(engine)
        probes = descriptors(trace).count("anon_inode:bpf_link")
        with routers.vllm_router(net, tmp_path, [engine.port]) as router:
            trace.await_server(router)
            assert descriptors(trace).count("anon_inode:bpf_link") == probes
            ids = {client.ask(router, client.chat_request()).id for _ in range(5)}
            assert f"(pid {engine.pid}," in ttft.run("attach", "--duration", "1ms").stderr
        wait_for(lambda: "has exited" in trace.log, "the router's exit")
    assert traced_programs(trace) == {engine.pid: "vLLM", router.pid: "vllm-router"}
    seen = [(r["pid"], r["side"]) for r in trace.records if r["response_id"] in ids]
    hops = [(router.pid, "server"), (router.pid, "client"), (engine.pid, "server")]
    assert collections.Counter(seen) == dict.fromkeys(hops, 5)
    assert f"vllm-router (pid {router.pid}, port {router.port}," in heading_of(trace, router)
