"""How report grows with its input, and how soon attach is tracing."""

import os
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

from bench.common import show
from support import captures as c
from support import server, ttft
from support.captures import MS, PID

ROUNDS, TOKENS, STEP_NS = 3, 20, 20 * MS
EACH_STEP = 10


def steps(count):
    """Gives the events of a sync vLLM step by step. It starts ten requests in each."""
    run = c.Capture()
    for step in range(count // EACH_STEP + TOKENS):
        start_ns, end_ns = (step + 1) * STEP_NS, (step + 2) * STEP_NS - MS
        first, last = max(step - TOKENS + 1, 0) * EACH_STEP, min((step + 1) * EACH_STEP, count)
        run.step(end_ns, running=last - first)
        for index in range(first, last):
            exchange, age, name = index + 1, step - index // EACH_STEP, f"cmpl-{index:032x}"
            if not age:
                run.arrive(start_ns - 900_000 + index % EACH_STEP)
                run.add(start_ns - 100_000, c.SUBMIT, PID, f"{name}-0", None, 100)
                run.add(end_ns, c.MARK, PID, f"{name}-0", 2, run.stamp(start_ns))
                run.add(end_ns + 50_000, c.REPLY, exchange, 200, 1, run.stamp(end_ns))
                run.add(end_ns + 50_000, c.IDENTITY, exchange, name)
            finish = "length" if age == TOKENS - 1 else None
            run.add(end_ns, c.OUTPUT, PID, f"{name}-0", 0, run.stamp(end_ns), 1, 0, finish)
            run.add(end_ns + 50_000, c.CHUNK, exchange, 0, 2)
            if not age:
                run.add(end_ns + 50_000, c.TRANSMITTED, exchange, run.stamp(end_ns + 50_000), 9000)
            if finish:
                run.add(end_ns + 50_000, c.END, exchange, 0)
        run.add(end_ns + 60_000, c.WATERMARK)
        yield run.events
        run.events.clear()


def save(path, count):
    packer, clock_ns = zlib.compressobj(1), 0
    with path.open("wb") as file:
        file.write(c.HEADER)
        for events in steps(count):
            packed, clock_ns = c.pack(events, clock_ns)
            file.write(packer.compress(packed))
        file.write(packer.flush())


def capture_of(count):
    """Writes a capture, or reuses the last, because a large one takes Python minutes."""
    path = server.ROOT / f"build/bench-{count}.ttft"
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        save(path.with_suffix(".new"), count)
        path.with_suffix(".new").rename(path)
    return path


def time_report(count):
    """Returns the seconds that ttft report takes, and its peak memory in MiB."""
    command = [ttft.BINARY, "report", capture_of(count)]
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert f"{count} ok" in process.stdout.read().replace(",", "")
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - start, usage.ru_maxrss / 1024


def time_page(count):
    """Returns the seconds that the HTML report takes, its peak memory, and its size in MiB."""
    command = [ttft.BINARY, "report", capture_of(count), "--format=html"]
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        size = len(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - start, usage.ru_maxrss / 1024, size / (1 << 20)


def time_start(pid):
    start = time.monotonic()
    with subprocess.Popen(
        [ttft.BINARY, "attach", str(pid)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert process.stderr.readline().startswith(b"ttft: tracing")
        took = time.monotonic() - start
        process.terminate()
    return took


def main():
    rounds = [(time_report(100_000), time_report(1_000_000)) for _ in range(ROUNDS)]
    print(f"report, at {TOKENS} tokens a request: median and range of {ROUNDS} rounds")
    show("a million requests", [large[0] for _, large in rounds], " s  ")
    show("over a tenth of them", [large[0] / small[0] for small, large in rounds], " x  ")
    show("peak resident memory", [large[1] for _, large in rounds], " MiB")
    pages = [(time_report(1_000_000), time_page(1_000_000)) for _ in range(ROUNDS)]
    show("as HTML, over the time as text", [page[0] / text[0] for text, page in pages], " x  ")
    show("as HTML, peak resident memory", [page[1] for _, page in pages], " MiB")
    show("as HTML, size", [page[2] for _, page in pages], " MiB")
    with tempfile.TemporaryDirectory() as folder, server.simulator(Path(folder)) as running:
        print("attach: median and range of 9 rounds")
        show("until it is tracing", [time_start(running.pid) for _ in range(9)], " s  ")


if __name__ == "__main__":
    main()
