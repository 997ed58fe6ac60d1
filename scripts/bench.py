"""What tracing costs a server, as ratios of interleaved runs. It needs root."""

import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

TTFT = Path(__file__).resolve().parents[1] / "build/ttft"
ROUNDS = 9
SENDS = 20_000
SWITCHES = 20_000
IDLE_THREADS = 500
REQUEST = b'POST /v1/completions HTTP/1.1\r\nContent-Length: 15\r\n\r\n{"stream":true}'
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
TOKEN = (
    b'data: {"id":"cmpl-a08563978ce82a10","object":"text_completion","created":1798189199,'
    b'"model":"tiny","choices":[{"index":0,"text":"a","logprobs":null,"finish_reason":null}]}\n\n'
)


def time_sends(listener: socket.socket) -> float:
    """Streams one reply to itself, and gives the median microseconds of a send."""
    with socket.create_connection(listener.getsockname()) as client, listener.accept()[0] as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.sendall(REQUEST)
        server.recv(4096)
        server.sendall(HEAD)
        took_ns = []
        for _ in range(SENDS):
            start_ns = time.perf_counter_ns()
            server.send(TOKEN)
            took_ns.append(time.perf_counter_ns() - start_ns)
            client.recv(4096)
    return statistics.median(took_ns) / 1000


@contextlib.contextmanager
def tracing(pid: int, probes: str, capture: Path, *options: str) -> Iterator[int]:
    command = [str(TTFT), "attach", str(pid), "-q", "--probes", probes, "-w", str(capture)]
    command += options
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as tracer:
        assert tracer.stderr
        if not (line := tracer.stderr.readline().decode()).startswith("ttft: tracing"):
            sys.exit(line.strip())
        try:
            yield tracer.pid
        finally:
            tracer.terminate()
    capture.unlink()


def cpu_us(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1000


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def show(name: str, values: list[float], unit: str) -> None:
    middle = statistics.median(values)
    print(f"  {name:34}{middle:7.2f}{unit} ({min(values):.2f} to {max(values):.2f})")


def measure(listener: socket.socket, probes: str, bystander: int, capture: Path) -> None:
    plain, traced, untraced, collector, memory = [], [], [], [], []
    for _ in range(ROUNDS):
        plain.append(time_sends(listener))
        with tracing(os.getpid(), probes, capture) as tracer:
            before_us = cpu_us(tracer)
            traced.append(time_sends(listener))
            time.sleep(0.2)
            collector.append((cpu_us(tracer) - before_us) / SENDS)
            memory.append(peak_mib(tracer))
        with tracing(bystander, probes, capture):
            untraced.append(time_sends(listener))
    print(f"--probes {probes}: median and range of {ROUNDS} rounds")
    show("a send on loopback, with no ttft", plain, " us")
    show("traced", [a / b for a, b in zip(traced, plain, strict=True)], " x ")
    show(
        "in a process that is not traced",
        [a / b for a, b in zip(untraced, plain, strict=True)],
        " x ",
    )
    show("ttft's CPU for each token", collector, " us")
    show("ttft's peak resident memory", memory, " MiB")


def time_work(depth: int = 20) -> float:
    """CPU microseconds for some Python, under native frames as deep as a server's."""
    if depth:
        return max(map(time_work, [depth - 1]))
    start_ns = time.thread_time_ns()
    for _ in range(40):
        sum(number * number for number in range(200_000))
    return (time.thread_time_ns() - start_ns) / 1000


def time_switches() -> float:
    """Median microseconds to pass a byte to another process on the same CPU, and switch to it."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    took_ns = []
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        assert cat.stdin
        assert cat.stdout
        for _ in range(SWITCHES // 2):
            start_ns = time.perf_counter_ns()
            cat.stdin.write(b"a")
            cat.stdout.read(1)
            took_ns.append(time.perf_counter_ns() - start_ns)
    os.sched_setaffinity(0, cpus)
    return statistics.median(took_ns) / 2000


def measure_profile(capture: Path) -> None:
    done = threading.Event()
    for _ in range(IDLE_THREADS):
        threading.Thread(target=done.wait, daemon=True).start()
    work, switch, added, collector, memory = [], [], [], [], []
    for _ in range(ROUNDS):
        with tracing(os.getpid(), "auto", capture):
            plain_us = time_work()
            switch.append(time_switches())
        with tracing(os.getpid(), "auto", capture, "--profile") as tracer:
            if len(os.listdir(f"/proc/{tracer}/fd")) < IDLE_THREADS:
                sys.exit("--profile opened no perf events; run it by hand to see why")
            time_work()  # the first samples make it read symbols
            before_us = cpu_us(tracer)
            work_us = time_work()
            collector.append(100 * (cpu_us(tracer) - before_us) / work_us)
            work.append(work_us / plain_us)
            added.append(time_switches() - switch[-1])
            memory.append(peak_mib(tracer))
    done.set()
    print(f"--profile, with {IDLE_THREADS} idle threads: median and range of {ROUNDS} rounds")
    show("CPU time of busy Python", work, " x ")
    show("a context switch, with no profile", switch, " us")
    show("added to it", added, " us")
    show("ttft's CPU for one busy thread", collector, " % ")
    show("ttft's peak resident memory", memory, " MiB")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        for probes in "auto", "sys_exit":
            measure(listener, probes, bystander.pid, Path(folder, "bench.ttft"))
        measure_profile(Path(folder, "bench.ttft"))


if __name__ == "__main__":
    main()
