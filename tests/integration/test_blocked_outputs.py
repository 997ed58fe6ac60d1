"""One output of a trace fails, and the others are whole. test_export.py has the dead collector."""

import contextlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from integration.test_export import environment, send_in_turn
from support import client, ttft
from support.fleet import Metrics
from support.server import free_port, read_jsonl, wait_for

pytestmark = pytest.mark.usefixtures("_bpf")
COUNT = 3000  # their rows are more than ttft holds for a reader
DROPPED_EVENTS = "ttft_capture_events_dropped_total"


class Run:
    """A trace with every kind of output."""

    def __init__(self, folder, running, spans_to, *options, prefix=(), **streams):
        self.port, self.errors, self.running = free_port(), folder / "errors", running
        self.spans_to, self.sent = spans_to, 0
        command = [*prefix, *environment(), ttft.BINARY, "attach", running.pid, *options]
        command += [
            "--prometheus",
            f"127.0.0.1:{self.port}",
            "--otlp",
            f"127.0.0.1:{spans_to.port}",
        ]
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                list(map(str, command)), **{"stderr": errors, **streams}
            )
        wait_for(self.is_tracing, "the probes")

    def is_tracing(self):
        with contextlib.suppress(OSError):
            return self.metric("ttft_servers") == 1

    def metric(self, name):
        return Metrics(self.port).sum(name)

    def send(self, count):
        """Random ids keep the capture from compressing."""
        ids = [{"X-Request-Id": client.letters(60)} for _ in range(count)]
        send_in_turn(self.running, [client.chat_request(headers=each) for each in ids])
        self.sent += count
        wait_for(lambda: "ttft_requests_total{" in Metrics(self.port).text, "the first record")
        wait_for(lambda: self.metric("ttft_requests_total") == self.sent, "the metrics")

    def stop(self):
        """Checks the spans, and gives the exit code."""
        wait_for(
            lambda: self.spans_to.truth_file.read_text().count("KIND_SERVER") == self.sent, "spans"
        )
        assert self.metric("ttft_events_lost_total") == 0
        self.process.terminate()
        return self.process.wait(30)


@pytest.mark.parametrize("has_messages_too", [False, True])
def test_unread_output_costs_only_rows(tmp_path, quick, collector, has_messages_too):
    streams = {
        "stdout": subprocess.PIPE,
        **({"stderr": subprocess.STDOUT} if has_messages_too else {}),
    }
    run = Run(tmp_path, quick, collector, "-f", "jsonl", "-w", tmp_path / "a.ttft", **streams)
    run.send(COUNT)
    dropped = run.metric("ttft_rows_dropped_total")
    assert 0 < dropped < COUNT
    rows = 0
    while rows < COUNT - dropped:
        rows += run.process.stdout.readline().startswith(b"{")
    run.send(5)
    assert run.stop() == 0
    rest = run.process.stdout.read().decode()
    assert len([json.loads(line) for line in rest.splitlines() if line.startswith("{")]) == 5
    assert f"dropped {dropped:.0f} rows of the results" in rest + run.errors.read_text()
    assert ttft.report(tmp_path / "a.ttft", "-q")["summary"]["outcomes"]["ok"] == COUNT + 5


@pytest.mark.parametrize(("name", "code"), [("table", 0), ("jsonl", 0), ("json", 1)])
def test_a_trace_ends_on_time_though_nothing_reads_it(tmp_path, quick, name, code):
    command = [ttft.BINARY, "attach", str(quick.pid), "-f", name, "-w", tmp_path / "a.ttft"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--duration", "4"], **pipes) as process:
        process.stderr.readline()
        send_in_turn(quick, [client.chat_request()] * 1500)
        assert process.wait(20) == code
        written, log = process.stdout.read(), process.stderr.read()
    assert ttft.report(tmp_path / "a.ttft", "-q")["summary"]["outcomes"]["ok"] == 1500
    if name != "json":
        rows = len(written.splitlines()) - (name == "table")
        assert (written[-1], int(re.search(r"(\d+) rows were dropped", log)[1])) == (
            "\n",
            1500 - rows,
        )


def on_small_disk(folder, kib):
    """A prefix that gives its command a disk of its own in that folder."""
    folder.mkdir()
    return [
        "unshare",
        "-m",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={kib}k none {folder}; exec "$@"',
        "-",
    ]


@pytest.mark.parametrize("full", ["-w", "-o"])
def test_a_full_disk_costs_only_what_goes_there(tmp_path, quick, collector, full):
    paths = {"-w": tmp_path / "a.ttft", "-o": tmp_path / "rows", full: tmp_path / "disk/file"}
    options = ["-f", "jsonl", "-w", paths["-w"], "-o", paths["-o"]]
    run = Run(tmp_path, quick, collector, *options, prefix=on_small_disk(tmp_path / "disk", 16))
    run.send(600)
    wait_for(
        lambda: run.metric(DROPPED_EVENTS if full == "-w" else "ttft_rows_dropped_total"), "drops"
    )
    written = Path(f"/proc/{run.process.pid}/root{paths[full]}").read_bytes()
    assert run.stop() == 1
    log = run.errors.read_text()
    assert log.count("No space left") == 1
    if full == "-w":
        assert len(read_jsonl(paths["-o"])) == 600
        assert re.search(r"dropped \d+ events of the capture", log)
    else:
        assert ttft.report(paths["-w"], "-q")["summary"]["outcomes"]["ok"] == 600
        assert 600 - written.count(b"\n") <= int(re.search(r"dropped (\d+) rows", log)[1]) <= 600


def test_a_rotated_capture_goes_on_once_the_disk_has_room(tmp_path, quick, collector):
    options = ["-q", "-w", tmp_path / "disk/a.ttft", "--rotate", "1h"]
    run = Run(tmp_path, quick, collector, *options, prefix=on_small_disk(tmp_path / "disk", 256))
    disk = Path(f"/proc/{run.process.pid}/root{tmp_path}/disk")
    run.send(20)
    wait_for(lambda: "20 ok" in ttft.run("report", *disk.iterdir()).stdout, "the first piece")
    with contextlib.suppress(OSError):
        (disk / "hog").write_bytes(bytes(1 << 20))
    run.send(300)
    wait_for(lambda: run.metric(DROPPED_EVENTS), "drops")
    time.sleep(4)  # a try fails meanwhile
    (disk / "hog").unlink()
    wait_for(lambda: "is being written again" in run.errors.read_text(), "a new piece")
    run.send(30)
    wait_for(lambda: "30 ok" in ttft.run("report", max(disk.iterdir())).stdout, "the last piece")
    report = ttft.report(*disk.iterdir(), "-q")
    assert len(report["runs"]) == len(list(disk.iterdir())) == 2
    assert 50 <= report["summary"]["requests"] < 350
    assert (run.stop(), run.errors.read_text().count("No space left")) == (1, 1)


def test_a_capture_that_nothing_reads_does_not_hold_up_the_rows(tmp_path, quick, collector):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run = Run(tmp_path, quick, collector, "-f", "jsonl", "-o", tmp_path / "rows", "-w", pipe)
        run.send(COUNT)
        wait_for(lambda: len(read_jsonl(tmp_path / "rows")) == COUNT, "the rows")
        os.set_blocking(reader.fileno(), True)
        run.process.terminate()
        (tmp_path / "a.ttft").write_bytes(reader.read())
    assert run.process.wait(30) == 0
    assert (tmp_path / "a.ttft").stat().st_size > 1 << 16
    assert ttft.report(tmp_path / "a.ttft", "-q")["summary"]["outcomes"]["ok"] == COUNT
