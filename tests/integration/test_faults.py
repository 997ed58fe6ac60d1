"""Trouble while a server is under load. It must go on serving, and no figure may be wrong."""

import contextlib
import datetime
import itertools
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import client, scripted, server, truth, ttft
from support.containers import first_child
from support.fleet import in_own_pids
from support.wall_clock import WallClock

pytestmark = pytest.mark.usefixtures("_bpf")
MOST_REQUESTS = 3000


@contextlib.contextmanager
def load(running):
    """Gives the replies, by request id, as they come."""
    replies, numbers, done = {}, itertools.count(), threading.Event()

    def ask():
        while not done.is_set() and (number := next(numbers)) < MOST_REQUESTS:
            request = client.chat_request(30, {"X-Request-Id": number}, max_tokens=6)
            replies[str(number)] = client.ask(running, request)

    with ThreadPoolExecutor(8) as threads:
        futures = [threads.submit(ask) for _ in range(8)]
        try:
            yield replies
        finally:
            done.set()
    assert [future.result() for future in futures] == [None] * 8
    assert all(reply.status == 200 and reply.ttft_ms for reply in replies.values())


def await_more(replies, count=40):
    wanted = len(replies) + count
    server.wait_for(lambda: len(replies) >= wanted, "more replies")


def check_figures(records, replies, running):
    """Returns those that are whole."""
    for record in records:
        assert record["outcome"] in ("ok", "lost")
        assert record["output_tokens"] in (None, 6)
        assert record["prompt_tokens"] in (None, 30)
        assert record["response_id"] in (None, replies[record["request_id"]].id)
        assert (record["server_ttft_ms"] or 0) <= replies[record["request_id"]].ttft_ms + 1
    whole = [record for record in records if record["prefill_ms"] and record["upload_ms"] == 0]
    truth.check_marks(whole, running.truth())
    return whole


@pytest.mark.timing
@pytest.mark.parametrize(("ring", "stop_s"), [("16M", 10), ("64K", 2)])
def test_ttft_is_stopped(tmp_path, simulator, ring, stop_s):
    options = [simulator.pid, "--buffer", ring]
    with ttft.Trace(tmp_path, *options, binary=ttft.SANITIZED) as trace, load(simulator) as replies:
        await_more(replies)
        trace.process.send_signal(signal.SIGSTOP)
        time.sleep(stop_s)
        await_more(replies)
        trace.process.send_signal(signal.SIGCONT)
        await_more(replies, 100)
    whole = check_figures(trace.records, replies, simulator)
    lost = ttft.report(trace.capture, "--quiet")["runs"][0]["events_lost"]
    assert (len(whole) == len(replies), lost == 0) == (ring == "16M", ring == "16M")
    assert max(replies, key=int) in {record["request_id"] for record in whole}


def test_the_wall_clock_steps(tmp_path, simulator):
    clock = WallClock(tmp_path)
    trace = ttft.Trace(tmp_path, simulator.pid, prefix=clock.prefix)
    with trace, load(simulator) as replies:
        await_more(replies)
        clock.set_ahead(-3600)
        await_more(replies)
    records = sorted(trace.records, key=lambda record: int(record["request_id"]))
    starts = [datetime.datetime.fromisoformat(record["start_time"]) for record in records]
    assert round((starts[-1] - starts[0]) / datetime.timedelta(hours=1)) == -1
    assert [(r["outcome"], r["unattributed_ms"]) for r in records] == [("ok", 0)] * len(replies)
    assert all(0 < r["server_ttft_ms"] <= replies[r["request_id"]].ttft_ms + 1 for r in records)


@pytest.mark.timing
def test_two_on_one_server_agree_and_outlive_each_other(tmp_path, simulator):
    with ttft.Trace(tmp_path, simulator.pid) as first:
        with ttft.Trace(tmp_path, simulator.pid) as second, load(simulator) as replies:
            await_more(replies, 100)
        client.ask(simulator, client.chat_request())
    *shared, last = first.records
    assert last["outcome"] == "ok"
    assert len(check_figures(shared, replies, simulator)) == len(replies)
    assert len(check_figures(second.records, replies, simulator)) == len(replies)
    others = {record["request_id"]: record["ttft_ms"] for record in second.records}
    gaps = [abs(record["ttft_ms"] - others[record["request_id"]]) for record in shared]
    assert truth.percentile(gaps, 80) < 1


@pytest.mark.timing
@pytest.mark.parametrize("victim", ["all", "engine"])
def test_the_server_is_killed_with_requests_open(tmp_path, victim):
    with (
        server.simulator(tmp_path, "--max-num-seqs", 2) as running,
        ttft.Trace(tmp_path, running.pid, binary=ttft.SANITIZED) as trace,
        contextlib.ExitStack() as stack,
    ):
        client.ask(running, client.chat_request())
        for _ in range(4):
            sock = stack.enter_context(running.connect())
            sock.sendall(client.chat_request(max_tokens=5000))
            sock.recv(4096)
        server.wait_for(lambda: len(running.truth()) > 30, "some steps")
        if victim == "all":
            os.killpg(running.pid, signal.SIGKILL)
        else:
            os.kill(first_child(running.pid), signal.SIGKILL)
        trace.process.wait(30)
    done, *cut = trace.records
    assert done["outcome"] == "ok"
    assert [record["outcome"] for record in cut] == ["error"] * 4
    assert [record["ttft_ms"] is None for record in cut] == [False, False, True, True]
    assert all(record["waited_ms"] > 50 for record in cut[2:])


@in_own_pids
def test_a_restarted_worker_is_traced_and_a_process_that_reuses_its_pid_is_not(tmp_path):
    def serve(listener):
        if pid := os.fork():
            return pid
        while True:
            with scripted.accept(listener) as sock:
                scripted.read_request(sock)
                sock.sendall(scripted.HEAD + scripted.TOKEN + scripted.END)

    def ask(listener, name):
        with socket.create_connection(listener.getsockname(), 30) as sock:
            request = client.chat_request(headers={"X-Request-Id": name})
            assert client.exchange(sock, request).ttft_ms

    ours, theirs = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    news, told = os.pipe()
    if not (parent := os.fork()):
        while True:
            os.write(told, b"%8d" % serve(ours))
            os.wait()
    worker = int(os.read(news, 8))
    with ttft.Trace(tmp_path, parent) as trace:
        ask(ours, "before")
        trace.await_records(1)
        os.kill(worker, signal.SIGKILL)
        assert int(os.read(news, 8)) != worker
        with open("/proc/sys/kernel/ns_last_pid", "w") as last:
            last.write(str(worker - 1))
        assert serve(theirs) == worker
        ask(theirs, "unrelated")
        ask(ours, "after")
        trace.await_records(2)
    seen = [(record["request_id"], record["outcome"]) for record in trace.records]
    assert seen == [("before", "ok"), ("after", "ok")], seen
