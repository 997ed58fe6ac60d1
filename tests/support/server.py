"""A server process that a test starts, waits for and stops."""

import contextlib
import ctypes
import dataclasses
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.processes import set_policy_of_tree

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "tests"
FAKES = TESTS / "fakes"
ENGINE_PLUGIN = FAKES / "engine_plugin"
PYTHONPATH = f"{TESTS}:{ENGINE_PLUGIN}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")
# For a server that is traced several times: an older CUPTI mislabels graphs after the first.
WITH_GPU = (("MOCK_GPU", "1"), ("MOCK_CUPTI_VERSION", "130101"))
CLONE_NEWNET = 0x40000000
OWN_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


# The kernel picks no port in this range for other sockets.
TEST_PORTS = range(15_000, 28_000)
port_reservations = []


def free_port():
    """Returns a port that no other test gets while this process lives."""
    for port in random.SystemRandom().sample(TEST_PORTS, 20):
        reservation = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            reservation.bind(f"\0ttft-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
        else:
            port_reservations.append(reservation)
            return port
    raise OSError("found no free port")


def wait_for(condition, what, timeout_s=30):
    """Returns the condition's first true value. A long wait polls less often."""
    began = time.monotonic()
    while not (result := condition()):
        waited_s = time.monotonic() - began
        assert waited_s < timeout_s, f"timed out waiting for {what}"
        time.sleep(min(0.02 + waited_s / 20, 0.2))
    return result


def read_jsonl(path):
    """Reads the whole lines of a file that may still be growing."""
    return [json.loads(line) for line in Path(path).read_text().split("\n")[:-1]]


@dataclasses.dataclass(frozen=True)
class Setup:
    """How a real server is started."""

    release: str
    flags: str = ""
    env: tuple = ()

    def __str__(self):
        return " ".join([self.release, self.flags, *dict(self.env)]).strip()


class Server:
    def __init__(self, command, port, folder, env=None, own_network=False):
        """own_network is True for a new network namespace, or a prefix that enters one."""
        self.port, self.own_network = port, own_network
        self.log, self.truth_file = folder / "server.log", folder / "truth.jsonl"
        self.truth_file.touch()
        if not command:  # the caller starts the process, for instance under `ttft run`
            return
        env = {**os.environ, "MOCK_TRUTH": str(self.truth_file), **(env or {})}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*(OWN_NETWORK if own_network is True else own_network or []), *map(str, command)],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # a new session would get a CPU share of its own (autogroup)
            )
        self.pid = self.process.pid
        # Starting takes CPU time, which a timing test beside this one may need.
        set_policy_of_tree(self.pid, os.SCHED_IDLE)

    def __enter__(self):
        try:
            wait_for(self.healthy, "the server", timeout_s=300)
        except BaseException:
            self.stop()
            raise
        set_policy_of_tree(self.pid, os.sched_getscheduler(0))
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()

    def freeze(self):
        """Returns once every thread has stopped. Some run on for a moment after the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def socket(self):
        """An unconnected socket in the server's network namespace."""
        if not self.own_network:
            return socket.socket()

        def inside():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def connect(self):
        sock = self.socket()
        sock.settimeout(60)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            sock.connect(("127.0.0.1", self.port))
        except OSError:
            sock.close()
            raise
        return sock

    def healthy(self):
        assert self.process.poll() is None, self.log.read_text()[-6000:]
        try:
            with self.connect() as sock:
                sock.sendall(b"GET /health HTTP/1.1\r\nHost: test\r\n\r\n")
                return sock.recv(4096).startswith(b"HTTP/1.1 200")
        except OSError:
            return False

    def truth(self):
        return read_jsonl(self.truth_file)


def uses_cupti(running):
    """Whether any process of the server still has a CUPTI subscriber or an enabled activity."""
    latest = {entry["cupti"]: entry for entry in running.truth() if "cupti" in entry}
    return any(entry["subscribed"] or entry["enabled"] for entry in latest.values())


def simulator_command(port, *flags):
    if not any(str(flag).endswith("async-scheduling") for flag in flags):
        flags = [*flags, "--no-async-scheduling"]
    return [sys.executable, "-m", "fakes.simulator", "--port", port, *flags]


def simulator(folder, *flags, prefix=(), own_network=False):
    port = free_port()
    command = [*prefix, *simulator_command(port, *flags)]
    return Server(command, port, folder, {"PYTHONPATH": PYTHONPATH}, own_network)
