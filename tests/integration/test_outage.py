"""What the live view and the metrics show while a server is stuck."""

import contextlib
import os
import re
import signal
import time

import pytest

from support import causes, client, nginx, server, ttft, vllm
from support.fleet import Metrics
from support.server import free_port, wait_for
from support.terminal import Terminal

pytestmark = pytest.mark.usefixtures("_bpf")
OLDEST = "ttft_oldest_wait_seconds"


@contextlib.contextmanager
def stuck(running, pid, requests):
    """Stops that process, and sends the requests. They are answered after the block."""
    with contextlib.ExitStack() as stack:
        os.kill(pid, signal.SIGSTOP)
        try:
            socks = [stack.enter_context(running.connect()) for _ in requests]
            for sock, request in zip(socks, requests, strict=True):
                sock.sendall(request)
            yield
        finally:
            os.kill(pid, signal.SIGCONT)
        assert {client.read_reply(sock).status for sock in socks} == {200}


@pytest.fixture(params=["simulator", pytest.param("vllm", marks=pytest.mark.engine("vllm"))])
def running(request, tmp_path):
    if request.param == "simulator":
        yield request.getfixturevalue("simulator")
        return
    with vllm.with_sleeping_worker("vllm", tmp_path) as started:
        client.ask(started, client.chat_request())
        yield started


@pytest.mark.timing
def test_a_frozen_engine_shows_within_two_seconds_at_80_and_120_columns(request, running):
    is_real = request.node.callspec.id == "vllm"  # the simulator reports no KV cache
    for columns in 80, 120:
        port = free_port()
        command = [ttft.BINARY, "attach", running.pid, "--prometheus", f"127.0.0.1:{port}"]
        with Terminal(command, columns) as terminal:
            wait_for(lambda: "Now: 0 open" in terminal.text, "the view")
            client.ask_all(running, client.mixed_requests(12), 4)
            with stuck(running, causes.pid_of(running), [client.chat_request()] * 20):
                time.sleep(2)
                during, metrics = terminal.text, Metrics(port)
            wait_for(lambda: "Now: 0 open" in terminal.text, "the end of the wait")
            wait_for(lambda: terminal.text.count("engine_stalled") > 10, "the slow rows")
            after = terminal.text
            assert Metrics(port).sum(OLDEST) == 0
        print(during, after)
        assert "Now: 20 open; engine: 0 running, 20 queued" in during
        assert not is_real or re.search(r"queued, KV cache \d+% full", during)
        assert re.search(
            r"20 waiting for a first token, the oldest for [12]\.\d s, in the engine", during
        )
        assert "No output from the engine for" in during
        assert 1 < metrics.sum(OLDEST, stage="engine") == metrics.sum(OLDEST) < 3
        assert metrics.sum("ttft_waiting_requests", server_port=str(running.port)) == 20
        metrics.lint()
        lines = [line for line in f"{during}\n{after}".splitlines() if not line.startswith("ttft:")]
        assert max(map(len, lines)) <= columns
        note = r"\n  \^ " if columns == 80 else r"  ok  "
        assert len(re.findall(rf"{note}[0-9a-f]{{8}}-\d+ engine_stalled\n", after)) > 10
        assert (during.count("Now:"), after.count("Now:"), terminal.last_text.count("Now:")) == (
            1,
            1,
            0,
        )


@contextlib.contextmanager
def metrics_of(folder, *pids):
    port = free_port()
    with ttft.Trace(folder, *pids, "--prometheus", f"127.0.0.1:{port}", binary=ttft.SANITIZED):
        wait_for(lambda: f"{OLDEST}{{" in Metrics(port).text, "the server's gauges")
        yield lambda name, **labels: Metrics(port).sum(name, **labels)


def test_a_frozen_front_end_shows_by_its_unread_sockets(tmp_path, simulator):
    with metrics_of(tmp_path, simulator.pid) as metric, simulator.connect() as idle:
        client.exchange(idle, client.chat_request())
        with stuck(simulator, simulator.pid, [client.chat_request()] * 5):
            wait_for(lambda: metric(OLDEST, stage="socket") > 0.5, "the wait")
            assert metric("ttft_waiting_requests") == 5
        wait_for(lambda: metric(OLDEST) == metric("ttft_waiting_requests") == 0, "its end")


def test_a_reply_that_is_not_streamed_waits_only_until_the_engines_first_token(tmp_path, simulator):
    with metrics_of(tmp_path, simulator.pid) as metric, simulator.connect() as sock:
        client.ask(simulator, client.chat_request())
        with stuck(simulator, causes.pid_of(simulator), [client.chat_request(stream=False)]):
            wait_for(lambda: metric(OLDEST, stage="engine") > 0.5, "the wait")
        sock.sendall(client.chat_request(stream=False, max_tokens=2000))
        time.sleep(1.5)
        assert (metric("ttft_open_requests"), metric(OLDEST)) == (1, 0)


def test_a_reply_that_is_not_streamed_shows_while_an_idle_engine_lacks_it(tmp_path, simulator):
    with metrics_of(tmp_path, simulator.pid) as metric, simulator.connect() as sock:
        client.ask(simulator, client.chat_request())
        sock.sendall(client.chat_request(stream=False, fault={"tokenise_s": 4}))
        wait_for(lambda: metric(OLDEST, stage="frontend") > 0.5, "the wait", timeout_s=5)
        assert client.read_reply(sock).status == 200


def test_a_stream_that_stops_shows_as_a_gap(tmp_path, simulator):
    with metrics_of(tmp_path, simulator.pid) as metric, simulator.connect() as sock:
        sock.sendall(client.chat_request(max_tokens=2000))
        while b"content" not in sock.recv(4096).partition(b"delta")[2]:
            continue
        time.sleep(0.3)
        with stuck(simulator, causes.pid_of(simulator), [client.chat_request()]):
            wait_for(lambda: metric("ttft_longest_gap_seconds") > 0.5, "the gap")


def test_a_proxy_says_that_the_wait_is_upstream(tmp_path, simulator):
    with (
        nginx.proxy(tmp_path, simulator.port) as proxy,
        metrics_of(tmp_path, proxy.pid) as metric,
        stuck(proxy, simulator.pid, [client.chat_request()] * 3),
    ):
        wait_for(lambda: metric(OLDEST, stage="upstream") > 0.5, "the wait")
        assert metric("ttft_waiting_requests") == 3


def test_idle_and_half_sent_connections_are_not_waits(tmp_path, simulator):
    with (
        nginx.proxy(tmp_path, simulator.port, tls=True) as proxy,
        metrics_of(tmp_path, proxy.pid) as metric,
        proxy.connect() as used,
        proxy.connect() as half_sent,
        proxy.connect(),
        server.Server.connect(proxy),
    ):
        client.exchange(used, client.chat_request())
        half_sent.sendall(client.chat_request()[:-1])
        time.sleep(1.5)
        assert metric(OLDEST) == metric("ttft_waiting_requests") == 0
