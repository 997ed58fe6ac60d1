"""How the cost of joining grows with the number of clients that time out together."""

import resource
import subprocess
import tempfile
from pathlib import Path

from bench.common import ROUNDS, show
from support import captures as c
from support import ttft
from support.captures import MS, PID

FEW, MANY = 2000, 8000
WAVES = 10  # so that starting ttft is a small part of the time


def storm(clients, request_id):
    """Waves of requests: each is submitted, never scheduled, and abandoned within 20 ms."""
    run = c.Capture()
    for wave in range(WAVES):
        start_ns = (wave + 1) * 10_000 * MS
        for index in range(clients):
            at_ns, left_ns = start_ns + index * 100_000, start_ns + 5000 * MS + index * 2000
            exchange = run.arrive(at_ns, text=request_id)
            name = f"cmpl-{request_id or exchange}-0"
            run.add(at_ns + 5 * MS, c.SUBMIT, PID, f"{name}-{exchange:08x}", name, 100)
            run.add(left_ns, c.LEFT, exchange)
            run.add(left_ns + 300 * MS, c.ABORT, PID, f"{name}-{exchange:08x}")
        for tick in range(500):
            run.add(start_ns + tick * 20 * MS, c.WATERMARK)
    return run


def cpu_s(capture):
    def used_s():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before_s = used_s()
    subprocess.run([ttft.BINARY, "report", capture], check=True, capture_output=True)
    return used_s() - before_s


def main():
    print(f"report, with {MANY} clients timing out over {FEW}: median and range of {ROUNDS} rounds")
    for name, request_id in ("with no id", None), ("with one id for all", "static"):
        with tempfile.TemporaryDirectory() as folder:
            few, many = (storm(n, request_id).save(Path(folder, str(n))) for n in (FEW, MANY))
            show(name, [cpu_s(many) / cpu_s(few) for _ in range(ROUNDS)], " x  ")


if __name__ == "__main__":
    main()
