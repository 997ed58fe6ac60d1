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
from support import captures, nginx, secure, service, ttft, vllm
from support.processes import with_title
from support.server import FAKES, OWN_NETWORK

pytestmark = [pytest.mark.usefixtures("_bpf"), pytest.mark.timing]

DELAY_S = 0.04
REQUEST, EVENT_LOOP, ENGINE = range(3)  # enum waiter
NUMBERS = ["pid", "since_ns", "waited_ns", "calls", "waiter", "thread", "rank"]
FIELDS = dict.fromkeys(NUMBERS, int) | {"peer": str}
both_probes = pytest.mark.parametrize("probes", ["tracepoint", "sys_exit"])


class Caller:
    """fakes/caller.py under that title, and the waits that ttft saw in each of its functions."""

    def __init__(self, title, prefix=()):
        command = [*prefix, *with_title(title, sys.executable, FAKES / "caller.py")]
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
    # How many of the store's delays each scene has as a call, and as a sleep of the event loop.
    # A Unix socket does not show when a reply came that the busy loop read late.
    expected = [(3, 0), (3, 0), (0, 3), (0, 3), (3, 3), (3, 3), (3, 0), (2, 0)]
    for (name, _), (took_ms, waits), delays in zip(scenes, results, expected, strict=True):
        longest_ms = took_ms - (250 if name == "while_its_loop_is_busy" else 0)
        for waiter, count in zip((REQUEST, EVENT_LOOP), delays, strict=True):
            least_ms, most_ms = (40 * count - 10, longest_ms) if count else (0, 10)
            assert least_ms <= waited_ms(waits, waiter) <= most_ms, (name, waiter, waits)


# A name server that says after 40 ms that there is no such name.
NAME_SERVER = """
import socket, time
sock = socket.socket(type=socket.SOCK_DGRAM)
sock.bind(("127.0.0.1", 53))
print(flush=True)
while True:
    questions = [sock.recvfrom(512) for _ in ("A", "AAAA")]
    time.sleep(0.04)
    for question, asker in questions:
        sock.sendto(question[:2] + bytes([0x81, 0x83]) + question[4:], asker)
"""


@contextlib.contextmanager
def host(*command):
    """Runs a command that prints a line, in a new network. Gives a prefix that enters it."""
    with subprocess.Popen([*OWN_NETWORK, *command], stdout=PIPE) as process:
        try:
            process.stdout.readline()
            yield process.pid, ["nsenter", f"--net=/proc/{process.pid}/ns/net"]
        finally:
            process.kill()


def test_the_c_librarys_name_lookups_are_timed(tmp_path):
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"']
    name_server = types.SimpleNamespace(server_address=None)
    with (
        host(sys.executable, "-c", NAME_SERVER) as (_, enter),
        Caller("VLLM::EngineCore", [*enter, *mount, tmp_path / "resolv.conf"]) as caller,
    ):
        caller.run("resolving", None)
        ((took_ms, waits),) = caller.trace(tmp_path, None, [("resolving", name_server)])
    assert 110 < waited_ms(waits, ENGINE) < took_ms
    assert {wait["peer"] for wait in waits} == {"127.0.0.1:53"}


@pytest.mark.full
@pytest.mark.engine("vllm")
def test_a_rank_on_another_host_is_no_service(tmp_path):
    idle = ["sh", "-c", "echo; exec sleep 300"]
    python, program = vllm.program("vllm", "python"), FAKES / "rank.py"
    with host(*idle) as (first_pid, first), host(*idle) as (_, second):
        link = f"ip link add wire type veth peer name wire netns {first_pid}"
        subprocess.run([*second, *link.split()], check=True)
        for number, enter in enumerate([first, second], 1):
            set_up = f"ip address add 10.9.0.{number}/24 dev wire && ip link set wire up"
            subprocess.run([*enter, "sh", "-c", set_up], check=True)
        packages = subprocess.check_output(
            [python, "-c", "import site; print(*site.getsitepackages())"]
        )
        env = ["env", "GLOO_SOCKET_IFNAME=wire", f"PYTHONPATH={packages.decode().split()[0]}"]
        titled = with_title("VLLM::Worker", python, program, 1, "10.9.0.1")
        with (
            subprocess.Popen([*first, *env, python, program, "0", "10.9.0.1"]),
            subprocess.Popen(
                [*second, *env, *titled], stdin=PIPE, stdout=PIPE, bufsize=0
            ) as worker,
        ):
            assert worker.stdout.readline() == b"ready\n"
            with ttft.Trace(tmp_path, worker.pid) as trace:
                worker.stdin.write(b"\n")
                assert worker.stdout.readline() == b"done\n"
    assert "vLLM" in trace.log
    assert captures.read_events(trace.capture, captures.SERVICE_WAIT, FIELDS) == []
