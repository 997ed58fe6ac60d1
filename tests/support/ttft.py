"""Runs the real ttft binary, and checks what must hold of every trace."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import zlib
from pathlib import Path

from support import crashes, server
from support.server import ROOT, read_jsonl, wait_for

# TTFT_BINARY replaces both builds, as in make bench, make coverage and make gpu-check.
BINARY = Path(os.environ.get("TTFT_BINARY") or ROOT / "build/ttft")
SANITIZED = Path(os.environ.get("TTFT_BINARY") or ROOT / "build/sanitized/ttft")
# With --gpu, a server that has PyTorch gets this line before any other.
PROFILER_NOTICE = re.compile(r"\Attft: do not start PyTorch's profiler.*\n")
COMPONENTS = ["network", "queue", "frontend", "prefill", "first_sample", "withheld", "unattributed"]
PARTS = {
    "network": ["upload", "transmit", "rtt"],
    "queue": ["socket_wait", "engine_wait", "deferred"],
    "frontend": ["preprocess", "postprocess"],
}


def run(*arguments, binary=SANITIZED, prefix=(), **options):
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    if "env" in options:
        options["env"] = crashes.environment() | options["env"]
    result = subprocess.run([*prefix, binary, *map(str, arguments)], **options)
    crashes.check_exit(result.returncode, result.stderr)
    return result


def report(*arguments):
    result = run("report", *arguments, "--format", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def width_of(table):
    """The length of a table's longest line.

    File names in a hint cannot wrap, so they do not count.
    """
    return max(map(len, re.sub(r"(?<= ttft explain ).*(?= --id)", "", table).splitlines()))


def parser_of(pid):
    """The pid of ttft's parser. Under `ttft run`, the traced command is another child."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return next(int(c) for c in children if Path(f"/proc/{c}/comm").read_text() == "ttft-parser\n")


def microseconds(record, names):
    return sum(round((record[f"{name}_ms"] or 0) * 1000) for name in names)


def is_whole(record):
    """Whether the record has every component of TTFT, and its GPU times."""
    names = [*COMPONENTS[:5], "prefill_own", "gpu_prefill", "gpu_sample", "gpu_decode"]
    return all(record[f"{name}_ms"] is not None for name in names) and not record["unattributed_ms"]


def check_sums(record):
    assert all(value >= 0 for name, value in record.items() if name.endswith("_ms") and value)
    assert all(record[name] is not None for name in record["estimated"])
    for component, parts in PARTS.items():
        assert microseconds(record, [component]) == microseconds(record, parts), record
    if record["prefill_own_ms"] is not None:
        parts = ["prefill_own", "prefill_others", "prefill_idle"]
        assert microseconds(record, parts) == microseconds(record, ["prefill"]), record
    if record["ttft_ms"] is not None:
        assert microseconds(record, COMPONENTS) == microseconds(record, ["ttft"]), record
        ttft = microseconds(record, ["server_ttft", "transmit", "rtt"])
        assert record["side"] == "client" or ttft == microseconds(record, ["ttft"]), record


class Trace:
    """`ttft attach` for the length of a with block.

    Every trace checks that its records add up, and that its capture replays to the same ones.
    """

    def __init__(self, folder, *arguments, binary=BINARY, command="attach", prefix=()):
        folder = Path(tempfile.mkdtemp(dir=folder))
        self.capture, self.output, self.errors = (folder / n for n in ("a.ttft", "out", "err"))
        options = ["--format", "jsonl", "-w", self.capture]
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [*prefix, binary, command, *options, *map(str, arguments)],
                stdout=output,
                stderr=errors,
            )

    def __enter__(self):
        def first_line():
            return PROFILER_NOTICE.sub("", self.log)

        wait_for(lambda: first_line() or self.process.poll() is not None, "the probes")
        assert first_line().startswith("ttft: tracing"), self.log
        return self

    def __exit__(self, failure, *details):
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(signal.SIGINT)
        code = self.process.wait(30)
        crashes.check_exit(code, self.log)
        if failure:
            return
        assert code == 0, self.log
        for record in self.records:
            check_sums(record)
        assert run("report", self.capture, "--format", "jsonl").stdout == self.output.read_text()

    @property
    def log(self):
        return self.errors.read_text()

    @property
    def warnings(self):
        """ttft's messages, after the one that says what is traced."""
        lines = PROFILER_NOTICE.sub("", self.log).splitlines()
        return [line for line in lines[1:] if line.startswith("ttft:")]

    @property
    def all_bytes(self):
        """Everything that ttft wrote, with the capture decompressed."""
        events = zlib.decompress(self.capture.read_bytes()[8:])
        return events + self.output.read_bytes() + self.errors.read_bytes()

    @property
    def records(self):
        return sorted(read_jsonl(self.output), key=lambda record: record["start_time"])

    @property
    def gpu(self):
        return report(self.capture, "--quiet")["runs"][0]["gpu"]

    @property
    def record(self):
        (only,) = self.records
        return only

    def await_records(self, count):
        wait_for(lambda: self.output.read_bytes().count(b"\n") >= count, f"{count} records")


@contextlib.contextmanager
def simulator_under_run(folder, options, *flags):
    """Gives the trace of `ttft run`, and the simulator that it started."""
    port = server.free_port()
    command = ["--", *server.simulator_command(port, *flags)]
    running = server.Server(None, port, folder)
    prefix = ["env", f"PYTHONPATH={server.PYTHONPATH}", f"XDG_CACHE_HOME={folder}"]
    prefix.append(f"MOCK_TRUTH={running.truth_file}")
    with Trace(folder, *options, *command, command="run", prefix=prefix) as trace:
        running.process, running.log = trace.process, trace.errors
        wait_for(running.healthy, "the server", timeout_s=120)
        yield trace, running
