"""What --profile costs a busy thread, a thread that often sleeps, a context switch, and ttft."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time

from bench.common import ROUNDS, cpu_us, memory_mib, show, tracing

SWITCHES = 20_000
IDLE_THREADS = 500


def time_work(depth=20):
    """CPU microseconds for some Python, under native frames as deep as a server's."""
    if depth:
        return max(map(time_work, [depth - 1]))
    start_ns = time.thread_time_ns()
    for _ in range(40):
        sum(number * number for number in range(200_000))
    return (time.thread_time_ns() - start_ns) / 1000


def time_naps(depth=20):
    """CPU microseconds for a second of short sleeps, as deep in Python. ttft reads those stacks."""
    if depth:
        return max(map(time_naps, [depth - 1]))
    start_ns = time.thread_time_ns()
    for _ in range(500):
        sum(range(10_000))
        time.sleep(0.002)
    return (time.thread_time_ns() - start_ns) / 1000


def time_switches():
    """Median microseconds to pass a byte to another process on the same CPU, and switch to it."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    took_ns = []
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        for _ in range(SWITCHES // 2):
            start_ns = time.perf_counter_ns()
            cat.stdin.write(b"a")
            cat.stdout.read(1)
            took_ns.append(time.perf_counter_ns() - start_ns)
    os.sched_setaffinity(0, cpus)
    return statistics.median(took_ns) / 2000


@contextlib.contextmanager
def share_of_a_core(tracer, percents):
    before_us, began_us = cpu_us(tracer), time.monotonic_ns() / 1000
    yield
    percents.append(100 * (cpu_us(tracer) - before_us) / (time.monotonic_ns() / 1000 - began_us))


def measure(folder):
    done = threading.Event()
    for _ in range(IDLE_THREADS):
        threading.Thread(target=done.wait, daemon=True).start()
    work, naps, switch, added, collector, watcher, memory = [], [], [], [], [], [], []
    for _ in range(ROUNDS):
        with tracing(os.getpid(), folder):
            plain_us, plain_naps_us = time_work(), time_naps()
            switch.append(time_switches())
        with tracing(os.getpid(), folder, "--profile") as tracer:
            if len(os.listdir(f"/proc/{tracer}/fd")) < IDLE_THREADS:
                sys.exit("--profile opened no perf events; run it by hand to see why")
            time_work()  # the first samples make it read symbols
            time.sleep(2)  # and it reads each idle thread's stack once
            with share_of_a_core(tracer, collector):
                work.append(time_work() / plain_us)
            with share_of_a_core(tracer, watcher):
                naps.append(time_naps() / plain_naps_us)
            added.append(time_switches() - switch[-1])
            memory.append(memory_mib(tracer))
    done.set()
    print(f"--profile, with {IDLE_THREADS} idle threads: median and range of {ROUNDS} rounds")
    show("CPU time of busy Python", work, " x ")
    show("CPU time of Python that often sleeps", naps, " x ")
    show("a context switch, with no profile", switch, " us")
    show("added to it", added, " us")
    show("ttft's CPU for one busy thread", collector, " % ")
    show("ttft's CPU for one that often sleeps", watcher, " % ")
    show("ttft's memory", memory, " MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(temporary)
