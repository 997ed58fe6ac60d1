"""explain, and the causes that need no real engine."""

import contextlib
import fcntl
import json
import os
import pty
import re
import signal
import socket
import struct
import subprocess
import termios
import time

import pytest

from support import captures, causes, client, server, truth, ttft
from support.causes import blockers, explain, named, top, traced
from support.scripted import END, HEAD, TOKEN, Scripted, accept, read_request
from support.server import TESTS, wait_for

CAPTURE = TESTS / "data/format-1.ttft"
HOSTILE = '=1+1,"<script>\x1b[2J\u202e'


@pytest.fixture(scope="module")
def roomy(_bpf, tmp_path_factory):
    flags = "--max-num-batched-tokens", 2048, "--gpu", "v2"
    with server.simulator(tmp_path_factory.mktemp("simulator"), *flags) as started:
        yield started


def explained(*arguments, **options):
    result = ttft.run("explain", *arguments, "--format", "json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_it_takes_the_slowest_or_any_id():
    records = ttft.report(CAPTURE)["requests"]
    waits = [record["ttft_ms"] or record["waited_ms"] or 0 for record in records]
    assert explained(CAPTURE)["request"] == records[waits.index(max(waits))]
    for name in "id", "request_id", "response_id", "engine_request_id":
        record = next(record for record in reversed(records) if record[name])
        assert explained(CAPTURE, "--id", record[name])["request"] == record
    quick = explained(CAPTURE, "--where", "ttft_ms<100")["request"]["ttft_ms"]
    assert quick == max(r["ttft_ms"] for r in records if (r["ttft_ms"] or 100) < 100)


@pytest.mark.parametrize("name", ["", "-gpu", "-llama", "-trtllm", "-sglang"])
def test_every_waterfall_adds_up_and_names_real_requests(name):
    capture = TESTS / f"data/format-1{name}.ttft"
    records = {record["id"]: record for record in ttft.report(capture)["requests"]}
    for record in records.values():
        told = explained(capture, "--id", record["id"])
        ends = [0] + [stretch["until_ms"] for stretch in told["waterfall"]]
        assert [stretch["from_ms"] for stretch in told["waterfall"]] == ends[:-1]
        assert ends[-1] == (record["ttft_ms"] or record["waited_ms"] or 0)
        assert all(0 < each["held_ms"] <= ends[-1] for each in told["blockers"])
        assert {each["id"] for each in told["blockers"]} <= {None, *records} - {record["id"]}
        table = ttft.run("explain", capture, "--id", record["id"]).stdout
        assert max(map(len, table.splitlines())) <= 100, table


def behind_eight_jobs(tmp_path, job_id, tokens, steps, leaves=False):
    """A request comes at 20 ms. From 10 to 410 another's jobs run, in that many steps."""
    capture, ms = captures.Capture(), captures.MS
    exchange = capture.arrive(ms, text="many")
    for job in range(8):
        capture.add(2 * ms, captures.SUBMIT, captures.PID, job_id.format(job), None, tokens)
    if leaves:
        capture.add(15 * ms, captures.LEFT, exchange)
    for step in range(steps):
        started, ended = ((10 + 400 * n // steps) * ms for n in (step, step + 1))
        capture.step(ended, waiting=1)
        for job in range(step * 8 // steps, (step + 1) * 8 // steps):
            subject = captures.PID, job_id.format(job)
            capture.add(ended, captures.MARK, *subject, 2, capture.stamp(started))
            capture.add(ended, captures.OUTPUT, *subject, 0, capture.stamp(ended), 1, 0, "length")
    capture.reply(411 * ms, exchange, name="cmpl-many")
    capture.serve(18 * ms, queue_ns=390 * ms, key="victim")
    return capture.save(tmp_path / "a.ttft")


@pytest.mark.parametrize(
    ("job_id", "steps"), [("{}_cmpl-many-0", 1), ("cmpl-many-{}", 2)], ids=["n", "list"]
)
def test_a_request_with_eight_jobs_is_one_blocker(tmp_path, job_id, steps):
    path = behind_eight_jobs(tmp_path, job_id, 1500, steps)
    told = explained(path, "--id", "cmpl-victim")
    (blocker,) = told["blockers"]
    assert (blocker["request_id"], blocker["role"], blocker["sequences"]) == ("many", "prefill", 8)
    assert (blocker["from_ms"], blocker["until_ms"], blocker["held_ms"]) == (-8, 392, 390)
    assert blocker["uncached_tokens"] == told["cause"]["evidence"]["blocker_tokens"] == 8 * 1500
    assert (told["cause"]["id"], told["cause"]["evidence"]["blockers"]) == ("long_prompts", 1)
    table = ttft.run("explain", path, "--id", "cmpl-victim").stdout
    assert table.count(blocker["id"]) == table.count(" x8 prefilled 12000 tokens") == 1


def test_eight_choices_in_one_step_are_no_queue(tmp_path):
    path = behind_eight_jobs(tmp_path, "{}_cmpl-many-0", 100, 1)
    assert explained(path, "--id", "cmpl-victim")["request"]["cause"] != "engine_saturated"
    path = behind_eight_jobs(tmp_path, "cmpl-many-{}", 100, 8)
    assert explained(path, "--id", "cmpl-victim")["request"]["cause"] == "engine_saturated"


def test_an_abandoned_request_with_eight_jobs_is_counted_once(tmp_path):
    path = behind_eight_jobs(tmp_path, "{}_cmpl-many-0", 100, 1, leaves=True)
    told = explained(path, "--id", "cmpl-victim")
    assert (told["cause"]["id"], told["cause"]["evidence"]["blockers"]) == ("abandoned_work", 1)
    assert [blocker["request_id"] for blocker in told["blockers"]] == ["many"]


def test_it_reads_standard_input_and_warns_once_of_a_cut(tmp_path):
    piped = ttft.run("explain", "-", input=CAPTURE.read_bytes(), text=False)
    assert piped.stdout.decode() == ttft.run("explain", CAPTURE).stdout != ""
    (tmp_path / "cut").write_bytes(CAPTURE.read_bytes()[:-900])
    result = ttft.run("explain", tmp_path / "cut", TESTS / "data/format-1-llama.ttft")
    assert (result.returncode, result.stderr.count("cut short")) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ([], 2, "no capture"),
        (["missing"], 1, "No such file"),
        ([CAPTURE, "--id", "nobody"], 1, "no request has the id 'nobody'"),
        ([CAPTURE, "--where", "ttft_ms>1h"], 1, "loosen the filters"),
        ([CAPTURE, "--where", "cause=slow"], 2, "long_prompts"),
        ([CAPTURE, "--format", "csv"], 2, "table or json"),
        ([CAPTURE, "-o", CAPTURE], 2, "overwrite"),
    ],
)
def test_wrong_usage_gets_one_line(arguments, code, words):
    result = ttft.run("explain", *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1)
    assert words in result.stderr


@pytest.mark.timing
@pytest.mark.parametrize("options", [[], ["--gpu"]], ids=["", "gpu"])
def test_a_short_prompt_shares_a_step_with_a_long_one(tmp_path, roomy, options):
    # Both come while a third request's step is running.
    first = named("first", 700, max_tokens=1)
    cues = (0, first), (0.02, named("short")), (0.04, named("long", 1452))
    trace = traced(tmp_path, roomy, *cues, options=options)
    assert top(trace, "long_prompts")["evidence"]["blocker_tokens"] == 1452
    told = explain(trace, "short")
    assert truth.about(told["request"]["prefill_ms"], 157)
    assert blockers(told)[0] == ("long", "shared_prefill")


@pytest.mark.timing
def test_a_long_prompt_that_is_still_being_prefilled_is_named(tmp_path, roomy):
    cues = (0, named("first", 700)), (0.02, named("short", max_tokens=1))
    trace = traced(tmp_path, roomy, *cues, (0.04, named("long", 12000)))
    top(trace, "long_prompts")
    first = explain(trace, "short")["blockers"][0]
    assert (first["request_id"], first["role"], first["estimated"]) == (
        "long",
        "shared_prefill",
        True,
    )


@pytest.mark.timing
def test_one_request_tokenises_on_the_event_loop(tmp_path, roomy):
    slow = client.chat_request(100, {"X-Request-Id": "a"}, fault={"tokenise_s": 0.4})
    told = explain(traced(tmp_path, roomy, (0, slow), (0.01, named("b"))), "b")
    assert truth.about(told["request"]["socket_wait_ms"], 390)
    assert (told["cause"]["id"], blockers(told)[0]) == ("frontend_stalled", ("a", "front_end"))


@pytest.mark.timing
def test_a_request_that_gave_up_in_the_queue_is_explained(tmp_path, roomy):
    def leave():
        client.abandon(roomy, named("gone"), 0.3)

    told = explain(traced(tmp_path, roomy, (0, named("long", 8000)), (0.1, leave)), "gone")
    assert (told["request"]["outcome"], blockers(told)) == ("abandoned", [("long", "prefill")])
    assert told["cause"]["id"] == "long_prompts"


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
def test_a_front_end_with_no_worker_free_is_busy_and_not_stalled(tmp_path):
    def script(listener):
        for tokens in 50, 1:
            with accept(listener) as sock:
                read_request(sock)
                sock.sendall(HEAD)
                for _ in range(tokens):
                    sock.sendall(TOKEN)
                    time.sleep(0.01)
                sock.sendall(END)

    with Scripted(script) as scripted:
        top(traced(tmp_path, scripted, (0, named("a")), (0.1, named("b"))), "frontend_busy")


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
def test_a_cork_is_not_taken_for_nagle(tmp_path):
    def script(listener):
        with accept(listener, nodelay=False) as sock:
            read_request(sock)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            sock.sendall(HEAD + TOKEN)
            time.sleep(0.04)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
            sock.sendall(END)

    with Scripted(script) as scripted:
        trace = traced(tmp_path, scripted, (0, named("a")))
    assert (trace.record["transmit_ms"] > 30, causes.findings(trace)) == (True, [])


@pytest.mark.timing
def test_a_clients_text_stays_text(tmp_path, roomy):
    long = client.chat_request(4000, {"X-Request-Id": HOSTILE}, model=HOSTILE + "\n")
    trace = traced(tmp_path, roomy, (0, long), (0.1, named("short")))
    assert blockers(explain(trace, "short")) == [(HOSTILE, "prefill")]
    assert explain(trace, HOSTILE)["request"]["model"] == HOSTILE + "\n"
    by = "report", trace.capture, "--by", "model,request_id"
    assert ttft.report(*by[1:])["groups"][0]["request_id"] == HOSTILE
    for arguments in ("explain", trace.capture, "--id", HOSTILE), by, (*by, "--format", "csv"):
        shown = ttft.run(*arguments).stdout
        assert "<script>?[2J?" in shown
        assert not re.search("[\x1b\u202e]", shown)
    assert (shown.count("\n"), shown.count("\"'=1+1")) == (3, 2)


@contextlib.contextmanager
def on_a_terminal(*arguments, term="xterm"):
    """Gives a function that returns all that ttft has shown so far."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 100, 0, 0))
    os.set_blocking(ours, False)
    env, shown = {**os.environ, "TERM": term, "NO_COLOR": "1"}, bytearray()

    def read():
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 1 << 16):
                shown.extend(piece)
        return shown.decode()

    command = [ttft.SANITIZED, *map(str, arguments)]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env) as process:
        try:
            wait_for(lambda: "ttft: tracing" in read(), "the probes")
            yield read
        finally:
            process.send_signal(signal.SIGINT)
            wait_for(lambda: read() and process.poll() is not None, "its exit")
    read()
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0


def screen(shown):
    """Plays the few commands that ttft gives a terminal, and returns the lines that are left."""
    lines, row, column = [""], 0, 0
    for piece in re.findall(r"\x1b\[\??\d*\w|.", shown, re.S):
        if piece == "\x1b[J":
            lines[row:] = [lines[row][:column]]
        elif re.fullmatch(r"\x1b\[\d+A", piece):
            row -= int(piece[2:-1])
        elif piece in "\r\n":
            row, column = row + (piece == "\n"), 0
            lines += [""] * (row + 1 - len(lines))
        elif piece not in ("\x1b[?7l", "\x1b[?7h"):
            lines[row] = lines[row][:column] + piece + lines[row][column + 1 :]
            column += 1
    return lines


def test_the_live_view_rolls_under_the_rows_and_leaves_nothing(tmp_path, roomy):
    with on_a_terminal("attach", roomy.pid, "-w", tmp_path / "a") as read:
        for count in 3, 6:
            client.ask_all(roomy, [client.chat_request(300)] * 3, 1)
            wait_for(lambda n=count: f": {n} streamed, 0 with no token" in read(), "the view")
        live = screen(read()[: read().rindex("A\r") + 2])
    summary = ttft.report(tmp_path / "a")["summary"]["streamed"]
    assert sum(line.startswith("Last ") for line in live) == 1
    assert re.match(rf"TTFT ~ +{summary['ttft_ms']['p50']:.1f} ", live[-1])
    assert any(re.match(r"prefill ~ .*% #+$", line) for line in live)
    assert screen(read())[1:-1] == ttft.run("report", tmp_path / "a", "--list").stdout.splitlines()


def test_a_dumb_terminal_and_a_pipe_get_plain_lines(tmp_path, roomy):
    with (
        on_a_terminal("attach", roomy.pid, term="dumb") as read,
        ttft.Trace(tmp_path, roomy.pid) as trace,
    ):
        client.ask(roomy, client.chat_request())
        trace.await_records(1)
        time.sleep(0.7)
    assert "TTFT" in read()
    assert "\x1b" not in read() + trace.log
