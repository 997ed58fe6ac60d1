"""What a send of one token costs under each kind of watcher."""

import collections
import contextlib
import os
import random
import socket
import statistics
import subprocess
import tempfile
from subprocess import PIPE

from bench.common import PROGRAMS, ratios, show, show_interval, tracing
from support import client

ROUNDS, BATCHES = 121, 50


class Sender:
    """One connection. Its far end is read only between batches, so no send has anyone to wake."""

    def __init__(self, stack):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.client = stack.enter_context(socket.create_connection(listener.getsockname()))
        with listener.accept()[0] as served:
            fds = [served.fileno(), listener.fileno()]
            command = [PROGRAMS / "sends", str(fds[0])]
            process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0, pass_fds=fds)
        self.process = stack.enter_context(process)
        os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})

    def order(self, letter):
        self.process.stdin.write(letter)
        took_ns = float(self.process.stdout.readline())
        self.client.recv(1 << 20)
        return took_ns

    def time_ns(self):
        self.client.sendall(client.chat_request())
        self.order(b"r")
        took_ns = statistics.median(self.order(b"t") for _ in range(BATCHES))
        self.order(b"e")
        return took_ns


@contextlib.contextmanager
def beside(command, sign):
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=subprocess.STDOUT) as process:
        assert sign in (line := process.stdout.readline()), line
        try:
            yield
        finally:
            process.terminate()


def main():
    with contextlib.ExitStack() as stack:
        folder, sender = stack.enter_context(tempfile.TemporaryDirectory()), Sender(stack)
        pid, other = sender.process.pid, Sender(stack).process.pid
        dump = ["tcpdump", "-p", "-i", "lo", "-w", "/dev/null", f"tcp port {sender.port}"]
        watchers = {
            "an empty program": lambda: beside([PROGRAMS / "sends", "empty"], b"ready"),
            "ttft": lambda: tracing(pid, folder),
            "ttft on another process": lambda: tracing(other, folder),
            "sys_exit": lambda: tracing(pid, folder, "--probes", "sys_exit"),
            "sys_exit on another process": lambda: tracing(other, folder, "--probes", "sys_exit"),
            "tcpdump": lambda: beside(dump, b"listening"),
        }
        plain, watched = collections.defaultdict(list), collections.defaultdict(list)
        for number in range(ROUNDS):
            for name in random.Random(number).sample(list(watchers), len(watchers)):
                before_ns = sender.time_ns()
                with watchers[name]():
                    watched[name].append(sender.time_ns())
                plain[name].append((before_ns + sender.time_ns()) / 2)
    print(f"A send of one token on loopback, in {ROUNDS} rounds")
    show("unwatched, with its range", plain["ttft"], " ns", 0)
    print("Medians, with their 95% confidence intervals")
    for name in watchers:
        added_ns = [a - b for a, b in zip(watched[name], plain[name], strict=True)]
        show_interval(name, ratios(watched[name], plain[name]), " x ")
        show_interval("  added", added_ns, " ns", 0)


if __name__ == "__main__":
    main()
