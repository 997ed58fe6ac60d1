"""HTTP/2 between real curl and Hypercorn, and gRPC between Triton's real client and grpcio."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import time

import pytest

from support import ttft
from support.nginx import write_certificate
from support.scripted import Scripted, accept
from support.server import ROOT, TESTS, Server, free_port

pytestmark = pytest.mark.usefixtures("_bpf")

PYTHON = ROOT / ".tools/triton/bin/python"
PROGRAMS = TESTS / "fakes/http2"
HYPERCORN = [PYTHON, "-m", "hypercorn", "-w", 0, "chat_server:app"]
STREAM_PATH = "/inference.GRPCInferenceService/ModelStreamInfer"
MIDWAY = "HTTP/2 connections were open before the trace"


class Triton(Server):
    def __init__(self, folder, **options):
        port = free_port()
        super().__init__([PYTHON, PROGRAMS / "triton_server.py", port], port, folder, **options)

    def healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(OSError), self.connect():
            return True


@contextlib.contextmanager
def triton_client(server):
    """Gives a function that runs a scenario, and returns the client's own TTFTs by id."""
    inside = ["nsenter", f"--net=/proc/{server.pid}/ns/net"] if server.own_network else []
    command = [*inside, PYTHON, PROGRAMS / "triton_client.py", str(server.port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:

        def run(scenario):
            print(scenario, file=it.stdin, flush=True)
            return json.loads(it.stdout.readline())

        run.pid = it.pid
        try:
            yield run
        finally:
            it.kill()


@pytest.fixture(scope="module")
def triton(_bpf, tmp_path_factory):
    with Triton(tmp_path_factory.mktemp("triton")) as server:
        yield server


@pytest.fixture(scope="module")
def hypercorn(_bpf, tmp_path_factory):
    port = free_port()
    command = [*HYPERCORN, "-b", f"127.0.0.1:{port}"]
    env = {"PYTHONPATH": str(PROGRAMS)}
    with Server(command, port, tmp_path_factory.mktemp("hypercorn"), env) as server:
        yield server


def attach(folder, pid, *options):
    return ttft.Trace(folder, pid, *options, binary=ttft.SANITIZED)


def by_id(trace):
    return {record["request_id"]: record for record in trace.records}


def check_waits(records, felt_ms):
    """No TTFT can be under the server's sleep, or over what the client felt."""
    assert sorted(record["request_id"] for record in records) == sorted(felt_ms)
    for record in records:
        name = record["request_id"]
        measured_ms = record["server_ttft_ms"] or record["ttft_ms"]
        assert int(name.removeprefix("wait-")) - 1 <= measured_ms <= felt_ms[name] + 5, record
        assert (record["outcome"], record["model"], record["output_tokens"]) == ("ok", "llm", 3)


@pytest.mark.timing
def test_a_hundred_streams_on_one_connection_each_get_their_own_ttft(triton, tmp_path):
    with triton_client(triton) as run, attach(tmp_path, triton.pid) as trace:
        felt_ms = run("many_streams")
    assert len(felt_ms) == 100
    check_waits(trace.records, felt_ms)
    assert len({record["peer"] for record in trace.records}) == 1
    described = {(each["path"], each["http_status"], each["trace_id"]) for each in trace.records}
    assert described == {(STREAM_PATH, 200, "ab" * 16)}
    assert "HTTP/2" not in trace.log


@pytest.mark.timing
@pytest.mark.full
@pytest.mark.parametrize("midway", [False, True])
def test_a_hundred_streams_are_within_a_millisecond_of_their_packets(tmp_path, midway):
    with Triton(tmp_path, own_network=True) as server, triton_client(server) as run:
        if midway:
            run("open_stream")
        with ttft.Trace(tmp_path, server.pid) as trace:
            true_ms = run("many_streams_on_the_wire")
    errors_ms = sorted(
        abs(record["server_ttft_ms"] + record["transmit_ms"] - true_ms[record["request_id"]])
        for record in trace.records
    )
    print(f"median error {errors_ms[50]:.3f} ms, worst {errors_ms[-1]:.3f} ms")
    assert len(by_id(trace)) == 100
    assert len({record["peer"] for record in trace.records}) == 1
    assert errors_ms[-1] <= 1


@pytest.mark.timing
@pytest.mark.parametrize("side", ["server", "client"])
def test_each_kind_of_request_and_ending(triton, tmp_path, side):
    with (
        triton_client(triton) as run,
        attach(tmp_path, triton.pid if side == "server" else run.pid) as trace,
    ):
        run("variety")
    records = by_id(trace)
    assert {record["side"] for record in trace.records} == {side}
    assert sorted((record["request_id"], record["outcome"]) for record in trace.records) == [
        ("beside-error", "ok"),
        ("cancelled", "abandoned"),
        ("deflate", "ok"),
        ("error", "error"),
        ("ft", "ok"),
        ("gzip", "ok"),
        ("large", "ok"),
        ("status", "error"),
        ("twice", "lost"),
        ("twice", "lost"),
        ("unary-llm", "ok"),
        ("whole", "ok"),
    ]
    timed = {record["request_id"] for record in trace.records if record["ttft_ms"]}
    assert timed == {"beside-error", "deflate", "ft", "gzip", "large"}
    assert all(records[name]["ttft_ms"] >= 49 for name in timed)
    assert records["gzip"]["request_bytes"] < 10_000 < 2_000_000 < records["large"]["request_bytes"]
    assert records["whole"]["stream"] is records["unary-llm"]["stream"] is False
    ft = records["ft"]
    assert ft["prompt_tokens"] == 33
    # It ends with its third token, and not with its stream.
    assert ft["total_ms"] - ft["ttft_ms"] <= 2 * ft["max_itl_ms"] + 0.01
    assert b"SECRET" not in trace.all_bytes


@pytest.mark.timing
@pytest.mark.parametrize(
    ("side", "probes"), [("server", "auto"), ("server", "sys_exit"), ("client", "auto")]
)
def test_a_channel_from_before_the_trace_gives_what_can_be_known(triton, tmp_path, side, probes):
    with triton_client(triton) as run:
        run("open_stream")
        pid = triton.pid if side == "server" else run.pid
        with attach(tmp_path, pid, "--probes", probes) as trace:
            on_old_stream = run("same_stream")
            on_new_stream = run("one_stream")
            run("unary")
    *streamed, unary = trace.records
    check_waits(streamed[:3], on_old_stream)
    check_waits(streamed[3:], on_new_stream)
    assert [record["http_status"] for record in streamed] == [None] * 3 + [200] * 3
    assert {record["path"] for record in streamed[:3]} == {None}
    assert {record["path"] for record in streamed[3:]} <= {None, STREAM_PATH}
    assert (unary["request_id"], unary["outcome"], unary["stream"]) == ("unary-llm", "ok", False)
    assert {record["side"] for record in trace.records} == {side}
    assert trace.log.count(MIDWAY) == 1
    if (side, probes) == ("server", "auto"):  # nothing else gives them a record with no path
        for form in ["table", "csv", "html", "perfetto"]:
            assert ttft.run("report", trace.capture, "--format", form, text=False).returncode == 0
        assert ttft.run("explain", trace.capture).returncode == 0
    assert b"SECRET" not in trace.all_bytes


def curl(server, wait_ms, *options):
    body = json.dumps({"model": "m", "stream": True, "wait_ms": wait_ms, "prompt": "SECRET"})
    command = ["curl", "-s", "--noproxy", "*", "--http2-prior-knowledge", "-o", os.devnull]
    # Too long for one frame, however it is compressed.
    command += ["-H", f"Authorization: SECRET{'~' * 20_000}", "-H", "X-Request-Id: mine"]
    return [*command, *options, "-d", body, f"http://127.0.0.1:{server.port}/v1/chat/completions"]


@pytest.mark.timing
def test_curl_and_hypercorn_are_both_traced(hypercorn, tmp_path):
    with attach(tmp_path, hypercorn.pid) as trace:
        command = curl(hypercorn, 150)
        result = ttft.run("run", "--format", "jsonl", "--", *command)
        subprocess.run(curl(hypercorn, 60_000, "--max-time", "0.5"))
    served, left = trace.records
    for record in [served, json.loads(result.stdout)]:
        assert record["ttft_ms"] >= 149
        assert record["first_byte_ms"] < record["ttft_ms"]
        described = [record[name] for name in ["outcome", "request_id", "model", "path"]]
        assert described == ["ok", "mine", "m", "/v1/chat/completions"]
    assert left["outcome"] == "abandoned"
    assert b"SECRET" not in trace.all_bytes


@pytest.mark.timing
def test_http2_is_read_under_tls(tmp_path):
    port, plain_port = free_port(), free_port()
    command = [*HYPERCORN, "-b", f"127.0.0.1:{port}", "--insecure-bind", f"127.0.0.1:{plain_port}"]
    command += ["--certfile", write_certificate(tmp_path), "--keyfile", tmp_path / "key.pem"]
    with (
        Server(command, plain_port, tmp_path, {"PYTHONPATH": str(PROGRAMS)}) as server,
        attach(tmp_path, server.pid) as trace,
    ):
        options = ["--http2", "--cacert", tmp_path / "cert.pem", "-w", "%{http_version}"]
        command = [*curl(server, 150, *options)[:-1], f"https://127.0.0.1:{port}/v1/completions"]
        for _ in range(2):  # the first connection may be what brings the probes
            assert subprocess.check_output(command) == b"2"
            time.sleep(0.3)
    record = trace.records[-1]
    assert (record["outcome"], record["request_id"]) == ("ok", "mine")
    assert record["server_ttft_ms"] >= 149
    assert b"SECRET" not in trace.all_bytes


@pytest.mark.timing
def test_tensors_that_begin_like_a_frame_are_tried_once_and_muted(tmp_path):
    tensor = b"\0\0\x40\0\0\0\0\0\1" + struct.pack("<1000f", *range(1000)) * 16

    def script(listener):
        sock = accept(listener)
        while sock.recv(len(tensor), socket.MSG_WAITALL):
            sock.sendall(b"done")

    def send(count):
        for _ in range(count):
            sock.sendall(tensor)
            assert sock.recv(4) == b"done"

    with Scripted(script) as server, server.connect() as sock:
        send(1)
        with attach(tmp_path, server.pid) as trace:
            send(3)
            time.sleep(0.5)
            # If these were copied, they would overflow the ring of a ttft that is not reading.
            trace.process.send_signal(signal.SIGSTOP)
            send(2000)
    assert not trace.records
    assert "HTTP/2" not in trace.log
    assert ttft.report(trace.capture)["runs"][0]["events_lost"] == 0
