"""How long report takes to link the captures of routers and replicas, and how that grows."""

import os
import subprocess
import sys
import time
import zlib

from bench.common import show
from bench.report import EACH_STEP, STEP_NS, TOKENS, steps
from support import captures as c
from support import ttft
from support.captures import MS
from support.server import ROOT

ROUNDS, PAIRS = 3, 8
FOLDER = ROOT / "build/bench-hops"
ID_START = b"cmpl-00000000"


def forwarded(count):
    """Gives, step by step, the events of a router in front of the replica that steps() plays."""
    run = c.Capture()
    del run.events[2:]
    run.add(0, c.SERVER, c.PID, None, None, 8000, 1)
    for step in range(count // EACH_STEP + TOKENS):
        start_ns, end_ns = (step + 1) * STEP_NS, (step + 2) * STEP_NS - MS
        first, last = max(step - TOKENS + 1, 0) * EACH_STEP, min((step + 1) * EACH_STEP, count)
        for index in range(first, last):
            age, name = step - index // EACH_STEP, f"cmpl-{index:032x}"
            if not age:
                run.arrive(start_ns - 990_000 + index % EACH_STEP)
                run.arrive(start_ns - 950_000 + index % EACH_STEP, is_client=1)
            for exchange, at_ns in (
                (2 * index + 2, end_ns + 70_000),
                (2 * index + 1, end_ns + 90_000),
            ):
                if not age:
                    run.add(at_ns, c.REPLY, exchange, 200, 1, run.stamp(at_ns))
                    run.add(at_ns, c.IDENTITY, exchange, name)
                run.add(at_ns, c.CHUNK, exchange, 0, 2)
                if not age:
                    run.add(at_ns, c.TRANSMITTED, exchange, run.stamp(at_ns), 9000)
                if age == TOKENS - 1:
                    run.add(at_ns, c.END, exchange, 0)
        run.add(end_ns + 95_000, c.WATERMARK)
        yield run.events
        run.events.clear()


def captures_of(count):
    """Each pair is a copy of one router and one replica, with ids and hosts of its own."""
    paths = []
    for letter, play in (b"p", forwarded), (b"r", steps):
        names = [FOLDER / f"{count}-{letter.decode()}{pair}.ttft" for pair in range(PAIRS)]
        paths += names
        if all(path.exists() for path in names):
            continue
        print(f"Writing {names[0]} and its copies", file=sys.stderr)
        whole, clock_ns = bytearray(), 0
        for events in play(count):
            packed, clock_ns = c.pack(events, clock_ns)
            whole += packed
        for pair, path in enumerate(names):
            own = whole.replace(ID_START, b"cmpl-%08x" % pair).replace(
                b"box", letter + b"%02d" % pair, 1
            )
            path.write_bytes(c.HEADER + zlib.compress(own, 1))
    return paths


def time_report(count):
    """Returns the seconds that it takes, and the peak memory in MiB."""
    command, requests = [ttft.BINARY, "report", *captures_of(count)], PAIRS * count
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert f"{requests} requests, {requests} followed across hops" in process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - start, usage.ru_maxrss / 1024


def main():
    FOLDER.mkdir(exist_ok=True)
    rounds = [(time_report(10_000), time_report(100_000)) for _ in range(ROUNDS)]
    print(f"report on {PAIRS} routers and {PAIRS} replicas: median and range of {ROUNDS} rounds")
    show("100,000 requests in each capture", [large[0] for _, large in rounds], " s  ")
    show("over a tenth of them", [large[0] / small[0] for small, large in rounds], " x  ")
    show("peak resident memory", [large[1] for _, large in rounds], " MiB")


if __name__ == "__main__":
    main()
