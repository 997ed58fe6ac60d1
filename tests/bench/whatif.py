"""How whatif grows with its input, and what advice adds to report."""

import os
import random
import subprocess
import sys
import time
import zlib

from bench.common import ratios, show
from support import captures, ttft
from support.scheduler import Job, Scheduler
from support.server import ROOT

ROUNDS, SEATS, JOBS_AT_ONCE = 5, 48, 2000
# This writes no record and no summary, so it neither models the run nor advises.
ONLY_READING = ["report", "--format=jsonl", "--where=ttft_ms<0"]


def jobs(rng, at_ms):
    """Enough load to fill the batch, so that report has a change to find."""
    for _ in range(JOBS_AT_ONCE):
        at_ms += rng.expovariate(1 / 8)
        yield Job(at_ms, rng.randint(20, 120), rng.randint(10, 30))


def save(path, count):
    scheduler, rng = Scheduler(seats=SEATS, writes_every_token=True), random.Random(1)
    scheduler.capture.add(0, captures.SETTING, "max-num-seqs", SEATS)
    packer, clock_ns = zlib.compressobj(1), 0
    with path.open("wb") as file:
        file.write(captures.HEADER)
        for _ in range(count // JOBS_AT_ONCE):
            events = scheduler.play(jobs(rng, clock_ns / captures.MS)).events
            packed, clock_ns = captures.pack(events, clock_ns)
            file.write(packer.compress(packed))
            events.clear()
        file.write(packer.flush())


def capture_of(count):
    """Writes a capture, or reuses the last, because a large one takes Python a minute."""
    path = ROOT / f"build/bench-whatif-{count}.ttft"
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        save(path.with_suffix(".new"), count)
        path.with_suffix(".new").rename(path)
    return path


def measure(count, arguments, expected=""):
    """Returns the seconds that ttft takes, and its peak memory in MiB."""
    command = [ttft.BINARY, *arguments, capture_of(count)]
    start = time.monotonic()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        assert expected in process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - start, usage.ru_maxrss / 1024


def one_round():
    predicting = ["whatif", f"--set=max-num-seqs={2 * SEATS}"]
    return [
        figure
        for count in (10_000, 100_000)
        for figure in (
            *measure(count, predicting, "predicted"),
            measure(count, ["report"], "set --max-num-seqs")[0],
            measure(count, ONLY_READING)[0],
        )
    ]


if __name__ == "__main__":
    rounds = zip(*(one_round() for _ in range(ROUNDS)), strict=True)
    small, _, small_report, small_reading, large, memory, report, reading = rounds
    print(f"whatif, at 20 tokens a request: median and range of {ROUNDS} rounds")
    show("100,000 requests", large, " s  ")
    show("over a tenth of them", ratios(large, small), " x  ")
    show("peak resident memory", memory, " MiB")
    print("report with its summary and advice, over only reading the capture")
    show("100,000 requests", ratios(report, reading), " x  ")
    show("10,000 requests", ratios(small_report, small_reading), " x  ")
