"""What the GPU agent costs a process, on the mock GPU, with a real ttft reading its ring."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.common import ROUNDS, memory_mib, show
from support import ttft
from support.server import ROOT

TARGET = ROOT / "build/mocks/bench"
FLOOD_RATE = 2_050_000


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def ask(target: "subprocess.Popen[str]", command: str) -> float:
    assert target.stdout
    print(command, file=target.stdin, flush=True)
    return float(target.stdout.readline())


@contextlib.contextmanager
def tracing(pid: int) -> Iterator[dict[str, Any]]:
    """Yields an object that is filled in at the end with the run's GPU totals."""
    command = [ttft.BINARY, "attach", str(pid), "--gpu", "--probes", "none", "-f", "json"]
    pipe = subprocess.PIPE
    totals: dict[str, Any] = {}
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as tracer:
        assert tracer.stderr
        try:
            if "GPU kernels are on" not in (line := tracer.stderr.readline()):
                sys.exit(line + tracer.stderr.readline().strip())
            yield totals
            totals["ttft_mib"] = memory_mib(tracer.pid)
        finally:
            tracer.terminate()
        totals |= json.loads(tracer.communicate()[0])["runs"][0]["gpu"]


def one_round() -> dict[tuple[str, str], float]:
    pipe = subprocess.PIPE
    with subprocess.Popen([TARGET], stdin=pipe, stdout=pipe, text=True) as target:
        ask(target, "listen")
        empty_ns = ask(target, "launch")
        ask(target, "leave")
        Path(f"/proc/{target.pid}/clear_refs").write_text("5")  # resets its peak
        before_mib = peak_mib(target.pid)
        with tracing(target.pid):
            traced_ns = ask(target, "launch")
        with tracing(target.pid) as totals:
            rate = ask(target, f"flood {FLOOD_RATE}")
        passed = totals["devices"][0]["records"]
        return {
            ("a launch with an empty callback", " ns"): empty_ns,
            ("with the agent", " x "): traced_ns / empty_ns,
            ("the agent's own part", " ns"): traced_ns - empty_ns,
            ("records made", " M/s"): rate / 1e6,
            ("records that ttft counted", " M/s"): passed / 2 / 1e6,
            ("records lost", ""): totals["records_lost"],
            ("the process's peak grew by", " MiB"): peak_mib(target.pid) - before_mib,
            ("ttft's memory", " MiB"): totals["ttft_mib"],
        }


def main() -> None:
    rounds = [one_round() for _ in range(ROUNDS)]
    print(f"The GPU agent, on the mock GPU: median and range of {ROUNDS} rounds")
    for name, unit in rounds[0]:
        show(name, [figures[name, unit] for figures in rounds], unit)


if __name__ == "__main__":
    main()
