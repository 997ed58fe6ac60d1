"""What the probes count as a wait for another service, for each way of calling one."""

import contextlib
import json
import socket
import subprocess
import sys
import types
from subprocess import PIPE

import pytest

from fakes.caller import SECRET
from support import captures, nginx, secure, service, ttft
from support.processes import with_title
from support.server import FAKES

pytestmark = [pytest.mark.usefixtures("_bpf"), pytest.mark.timing]

DELAY_S = 0.04
REQUEST, EVENT_LOOP, ENGINE = range(3)  # enum waiter
NUMBERS = ["pid", "since_ns", "waited_ns", "calls", "waiter", "thread", "rank"]
FIELDS = dict.fromkeys(NUMBERS, int) | {"peer": str}
both_probes = pytest.mark.parametrize("probes", ["tracepoint", "sys_exit"])


class Caller:
    """fakes/caller.py under that title, and the waits that ttft saw in each of its functions."""

    def __init__(self, title):
        command = with_title(title, sys.executable, FAKES / "caller.py")
        self.process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate(timeout=10)

    def run(self, name, address):
        self.process.stdin.write(json.dumps([name, address]).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def trace(self, folder, probes, scenes):
        """scenes has a function's name and a service for each. Gives each one's time and waits."""
        options = ["--probes", probes] if probes == "sys_exit" else []
        with ttft.Trace(folder, self.process.pid, *options) as trace:
            spans = [self.run(name, called.server_address) for name, called in scenes]
        assert SECRET not in trace.all_bytes
        assert service.CANARY not in trace.all_bytes
        waits = captures.read_events(trace.capture, captures.SERVICE_WAIT, FIELDS)
        return [
            ((until - since) / 1e6, [w for w in waits if since <= w["time_ns"] <= until])
            for since, until in spans
        ]


def waited_ms(waits, waiter):
    return sum(wait["waited_ns"] for wait in waits if wait["waiter"] == waiter) / 1e6


@contextlib.contextmanager
def with_a_full_backlog():
    """A port whose kernel drops every new connection's first packet."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            yield types.SimpleNamespace(server_address=address, peer=f"127.0.0.1:{address[1]}")


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    tls = secure.server_context(nginx.write_certificate(folder))
    with contextlib.ExitStack() as stack:
        yield {
            "tcp": stack.enter_context(service.store(DELAY_S)),
            "quick": stack.enter_context(service.store(0.0003)),
            "unix": stack.enter_context(service.store(DELAY_S, path=folder / "store")),
            "tls": stack.enter_context(service.store(DELAY_S, tls=tls)),
            "udp": stack.enter_context(service.datagram_store(DELAY_S)),
            "full": stack.enter_context(with_a_full_backlog()),
        }


@both_probes
def test_each_way_in_which_a_step_waits_is_timed(tmp_path, stores, probes):
    ways = {
        "tcp": "blocking polling on_an_old_connection through_epoll trickling on_several_sockets "
        "through_a_future through_parallel_futures through_a_loop_on_another_thread unanswered "
        "unanswered_through_a_future",
        "unix": "blocking polling through_epoll through_a_future unanswered",
        "tls": "over_tls",
        "udp": "by_datagram unanswered_datagram",
        "full": "never_connected",
    }
    scenes = [(name, stores[kind]) for kind, names in ways.items() for name in names.split()]
    with Caller("VLLM::Worker_DP3_TP0") as caller:
        caller.run("open_early", stores["tcp"].server_address)
        results = caller.trace(tmp_path, probes, scenes)
    for (name, called), (took_ms, waits) in zip(scenes, results, strict=True):
        assert 110 <= waited_ms(waits, ENGINE) <= took_ms, (name, called.peer, took_ms, waits)
        (peer,) = {wait["peer"] for wait in waits}
        assert called.peer.endswith(peer.removeprefix("..."))
        assert {wait["rank"] for wait in waits} == {3}
    assert sum(wait["calls"] for wait in results[0][1]) == 3


@both_probes
def test_calls_that_hold_up_no_step_are_no_wait(tmp_path, stores, probes):
    names = "beside_a_background_thread with_the_reply_read_later to_itself on_a_socket_pair "
    scenes = [(name, stores["tcp"]) for name in f"{names} as_a_server to_another_rank".split()]
    with Caller("VLLM::EngineCore") as caller:
        caller.run("open_early", stores["tcp"].server_address)
        *results, (_, control) = caller.trace(
            tmp_path, probes, [*scenes, ("blocking", stores["tcp"])]
        )
    assert {
        name: waits for (name, _), (_, waits) in zip(scenes, results, strict=True) if waits
    } == {}
    assert waited_ms(control, ENGINE) > 110


def test_many_short_calls_make_few_events(tmp_path, stores):
    with Caller("VLLM::EngineCore") as caller:
        caller.run("open_early", stores["tcp"].server_address)
        ((took_ms, waits),) = caller.trace(tmp_path, None, [("many_times", stores["quick"])])
    assert 0.7 * took_ms < waited_ms(waits, ENGINE) < took_ms
    assert 280 <= sum(wait["calls"] for wait in waits) <= 300
    assert len(waits) < took_ms / 10


@both_probes
def test_a_front_ends_calls_are_told_from_those_that_stop_its_loop(tmp_path, stores, probes):
    scenes = [
        (name, stores[kind])
        for name in ("through_epoll", "polling", "through_a_future", "while_its_loop_is_busy")
        for kind in ("tcp", "unix")
    ]
    with Caller("VLLM::APIServer") as caller:
        caller.run("open_early", stores["tcp"].server_address)
        results = caller.trace(tmp_path, probes, scenes)
    calls = [round(waited_ms(waits, REQUEST) / 40) for _, waits in results]
    sleeps = [round(waited_ms(waits, EVENT_LOOP) / 40) for _, waits in results]
    # A Unix socket does not show when a reply came that the busy loop read late.
    assert (calls, sleeps) == ([3, 3, 0, 0, 3, 3, 3, 2], [0, 0, 3, 3, 3, 3, 0, 0])
