"""What the benchmarks share. docs/reference/measurements.md gives their methods."""

import contextlib
import math
import re
import statistics
import subprocess
import sys
from pathlib import Path

from support import ttft
from support.server import ROOT

ROUNDS = 9
PROGRAMS = ROOT / "build/bench"


def show(name, values, unit, digits=2):
    middle, least, most = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    print(f"  {name:40}{middle:>9}{unit} ({least} to {most})", flush=True)


def show_interval(name, values, unit, digits=3):
    """Shows the median, and its 95% confidence interval by the sign test."""
    values = sorted(values)
    outside = int((len(values) - 1.96 * math.sqrt(len(values))) / 2)
    show(name, values[max(outside - 1, 0) : len(values) - max(outside - 1, 0)], unit, digits)


def ratios(tops, bottoms):
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]


def cpu_us(pid):
    """The CPU time of ttft's two processes together, with all of their threads."""
    pids = (pid, ttft.parser_of(pid))
    files = [file for each in pids for file in Path(f"/proc/{each}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1000


def memory_mib(pid):
    """The memory of ttft's two processes now. A page that both map counts once."""
    files = [Path(f"/proc/{each}/smaps_rollup") for each in (pid, ttft.parser_of(pid))]
    return sum(int(re.search(r"Pss:\s+(\d+)", file.read_text())[1]) for file in files) / 1024


@contextlib.contextmanager
def tracing(pid, folder, *options):
    """Gives ttft's pid. It writes bench.ttft in the folder, and lists no request."""
    capture = Path(folder, "bench.ttft")
    capture.unlink(missing_ok=True)
    command = [ttft.BINARY, "attach", str(pid), "-q", "-w", capture, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as tracer:
        if not (line := tracer.stderr.readline().decode()).startswith("ttft: tracing"):
            sys.exit(line.strip())
        try:
            yield tracer.pid
        finally:
            tracer.terminate()
            tracer.communicate()
