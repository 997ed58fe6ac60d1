"""What timing the waits for other services adds to a worker's traffic, and to a wake-up."""

import collections
import contextlib
import os
import random
import socket
import statistics
import subprocess
import tempfile
from subprocess import PIPE

from bench.common import PROGRAMS, ratios, show, tracing
from support.processes import with_title

ROUNDS, BATCHES, BATCH_BYTES = 21, 60, 100 * 256
OPERATIONS = {b"s": "A send to a store", b"r": "A read from a store", b"w": "A wake-up"}


class Worker:
    """bench/outbound.c under that title, with a connection to a store."""

    def __init__(self, stack, title):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        with socket.create_connection(listener.getsockname()) as near:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.store = stack.enter_context(listener.accept()[0])
            self.process = subprocess.Popen(
                with_title(title, PROGRAMS / "outbound", near.fileno()),
                stdin=PIPE,
                stdout=PIPE,
                bufsize=0,
                pass_fds=[near.fileno()],
                preexec_fn=lambda: os.sched_setaffinity(0, {max(os.sched_getaffinity(0))}),
            )
        self.pid = stack.enter_context(self.process).pid

    def order(self, letter):
        if letter == b"r":
            self.store.sendall(bytes(BATCH_BYTES))
        self.process.stdin.write(letter)
        took_ns = float(self.process.stdout.readline())
        if letter == b"s":
            self.store.recv(BATCH_BYTES, socket.MSG_WAITALL)
        return took_ns

    def times_ns(self):
        batches = [[self.order(letter) for letter in OPERATIONS] for _ in range(BATCHES)]
        return [statistics.median(column) for column in zip(*batches, strict=True)]


def main():
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        worker, other = Worker(stack, "VLLM::Worker"), Worker(stack, "other")
        # Which process ttft traces, and which is timed.
        cases = {
            "traced, with its waits not timed": (other, other),
            "traced, with its waits timed": (worker, worker),
            "untraced, beside such a process": (worker, other),
        }
        plain, watched = collections.defaultdict(list), collections.defaultdict(list)
        for number in range(ROUNDS):
            for name in random.Random(number).sample(list(cases), len(cases)):
                traced, timed = cases[name]
                before = timed.times_ns()
                with tracing(traced.pid, folder):
                    traced.order(b"s")
                    watched[name].append(timed.times_ns())
                after = timed.times_ns()
                plain[name].append([(a + b) / 2 for a, b in zip(before, after, strict=True)])
    for index, title in enumerate(OPERATIONS.values()):
        print(f"{title}: median and range of {ROUNDS} rounds")
        show("unwatched", [times[index] for name in cases for times in plain[name]], " ns", 0)
        for name in cases:
            tops, bottoms = ([times[index] for times in side[name]] for side in (watched, plain))
            show(name, ratios(tops, bottoms), " x ", 3)
            show("  added", [a - b for a, b in zip(tops, bottoms, strict=True)], " ns", 0)


if __name__ == "__main__":
    main()
