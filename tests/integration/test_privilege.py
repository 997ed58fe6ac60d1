"""The two processes of a trace, and what is left to the one that parses."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from support import client, server, ttft
from support.fleet import Metrics
from support.processes import read_each
from support.server import wait_for

pytestmark = pytest.mark.usefixtures("_bpf")
ONLY_BPF = ["setpriv", "--bounding-set", "-all,+bpf,+perfmon,+sys_ptrace,+dac_read_search"]


def status_of(path):
    return dict(re.findall(r"(\w+):\s*(.*)", Path(path, "status").read_text()))


def is_gone(pid):
    try:
        return status_of(f"/proc/{pid}")["State"].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize(("prefix", "user"), [([], "65534"), (ONLY_BPF, "0")])
def test_no_thread_of_the_parser_has_privilege(tmp_path, quick, prefix, user):
    port = server.free_port()
    exports = ["--prometheus", f"127.0.0.1:{port}"]
    exports += [] if prefix else ["--otlp", f"127.0.0.1:{port}"]
    prefix = [*prefix, "sh", "-c", 'exec "$@" 0</dev/zero 7</dev/full', "-"]
    with ttft.Trace(tmp_path, quick.pid, *exports, prefix=prefix) as trace:
        parser = ttft.parser_of(trace.process.pid)
        held = read_each(f"/proc/{parser}/fd", os.readlink)
        client.ask(quick, client.chat_request())
        wait_for(lambda: "1 ok" in ttft.run("report", trace.capture).stdout, "the capture")
        threads = read_each(f"/proc/{parser}/task", status_of)
        assert Metrics(port).sum("ttft_servers") == 1
        assert "bpf-map" in Path(f"/proc/{parser}/maps").read_text()
        assert "bpf-map" not in Path(f"/proc/{trace.process.pid}/maps").read_text()
    # The main one, and one each for the results, the messages, the capture and each export.
    assert len(threads) == (5 if user == "0" else 6)
    assert not {"/dev/zero", "/dev/full"} & set(held)
    for status in threads:
        assert status["Uid"].split() == status["Gid"].split() == [user] * 4
        assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Amb")} == {0}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert [name for name in held if "bpf" in name] == ["anon_inode:bpf-map"]


def test_spans_from_a_parser_that_stays_roots_get_a_warning():
    result = ttft.run(
        "run", "--otlp", f"127.0.0.1:{server.free_port()}", "--", "true", prefix=ONLY_BPF
    )
    assert (result.returncode, "it is still root;" in result.stderr) == (0, True)


def test_a_parser_that_dies_is_reported_and_its_capture_opens(tmp_path, quick, crash_watcher):
    trace = ttft.Trace(tmp_path, quick.pid).__enter__()
    client.ask(quick, client.chat_request())
    wait_for(lambda: "1 ok" in ttft.run("report", trace.capture).stdout, "the capture")
    os.kill(ttft.parser_of(trace.process.pid), signal.SIGSEGV)
    assert trace.process.wait(30) == 1
    assert "the parser has died (Segmentation fault)" in trace.log
    assert len(crash_watcher.take_ttft_crashes()) == crash_watcher.counts_signals
    assert client.ask(quick, client.chat_request()).status == 200


def test_a_launched_server_outlives_the_parser(tmp_path):
    trace = ttft.Trace(tmp_path, "--", "sleep", 60, command="run").__enter__()
    os.kill(ttft.parser_of(trace.process.pid), signal.SIGKILL)
    wait_for(lambda: "the parser has died" in trace.log, "the news")
    assert not [n for n in read_each(f"/proc/{trace.process.pid}/fd", os.readlink) if "bpf" in n]
    assert trace.process.poll() is None
    trace.process.terminate()
    assert trace.process.wait(30) == 125


@pytest.mark.parametrize("prefix", [[], ONLY_BPF])
def test_the_parser_ends_with_the_privileged_helper(tmp_path, quick, prefix):
    trace = ttft.Trace(tmp_path, quick.pid, prefix=prefix).__enter__()
    parser = ttft.parser_of(trace.process.pid)
    trace.process.kill()
    trace.process.wait()
    wait_for(lambda: is_gone(parser), "the parser's end")


@contextlib.contextmanager
def full_pipe():
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with os.fdopen(reader), os.fdopen(writer, "wb", buffering=0) as pipe:
        while pipe.write(bytes(4096)):
            pass
        os.set_blocking(writer, True)
        yield pipe


@pytest.mark.timing
@pytest.mark.parametrize(("command", "code"), [("attach", 1), ("run", 125)])
def test_a_later_signal_ends_a_trace_whose_output_is_not_read(tmp_path, quick, command, code):
    log, target = tmp_path / "log", [str(quick.pid)] if command == "attach" else ["--", "true"]
    with full_pipe() as pipe, log.open("w") as errors:
        process = subprocess.Popen([ttft.BINARY, command, *target], stdout=pipe, stderr=errors)
        wait_for(lambda: "ttft: tracing" in log.read_text(), "the probes")
        parser = ttft.parser_of(process.pid)
        for pause_s in 1, 0.1, 6:
            time.sleep(pause_s)
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == code
        wait_for(lambda: is_gone(parser), "the parser's end")
    assert "stopped at a second signal" in log.read_text()


def test_a_collector_is_found_by_name(tmp_path, quick):
    with socket.create_server(("127.0.0.1", 0)) as collector:
        collector.settimeout(30)
        url = f"http://{socket.gethostbyaddr('127.0.0.1')[0]}:{collector.getsockname()[1]}"
        with ttft.Trace(tmp_path, quick.pid, "--otlp", url, prefix=["env", "no_proxy=*"]):
            client.ask(quick, client.chat_request())
            with collector.accept()[0] as sock:
                assert sock.recv(4096).startswith(b"POST /v1/traces")
