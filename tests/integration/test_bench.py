"""ttft bench, which needs no privilege, on servers whose times are known."""

import contextlib
import gzip
import http.server
import itertools
import json
import os
import pty
import signal
import statistics
import subprocess
import threading
import time

import pytest

from support import nginx, paced, server, ttft
from support.truth import about

SHORT = ["--prompt-tokens", 32, "--warmup", 0]


def bench(url, *options, code=0, **how):
    result = ttft.run("bench", url, *options, "--format", "json", **how)
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout), result.stderr


class Recorder(http.server.BaseHTTPRequestHandler):
    """Keeps each request. A prompt has 3 tokens a word, and 11 for its template."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.listed = self.path
        self.reply(200, b'{"data": [{"id": "first"}, {"id": "second"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = str(body.get("prompt") or body["messages"][-1]["content"])
        self.server.seen.append((self.path, self.headers, body, text))
        tokens = 11 + 3 * len(text.split())
        if tokens > self.server.most_tokens or text == "fail":
            message = f"too long\033 for {self.headers['Authorization']}: {body}"
            return self.reply(400, json.dumps({"error": {"message": message}}).encode())
        if text == "hang up" and sum(seen[3] == text for seen in self.server.seen) == 1:
            self.close_connection = True
            return time.sleep(0.2)
        if self.path.startswith("/page"):
            return self.reply(200, b"<p>Log in</p>", "text/html")
        if self.path.endswith("/messages"):
            events = [
                {"type": "message_start", "message": {"usage": {"input_tokens": tokens}}},
                {"type": "content_block_delta", "delta": {"text": "a"}},
                {"type": "message_stop"},
            ]
        else:
            usage = {"usage": {"prompt_tokens": tokens}} if "stream_options" in body else {}
            events = [{"choices": [{"text": "a", "finish_reason": "length"}], **usage}]
        stream = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)
        return self.reply(200, stream, "text/event-stream")


@pytest.fixture
def recorder():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as running:
        running.seen, running.most_tokens = [], 100_000
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def texts_of(recorder, records):
    ids = {record["request_id"] for record in records}
    return [text for _, headers, _, text in recorder.seen if headers["X-Request-Id"] in ids]


def test_the_default_sweep_is_calibrated_and_shares_no_prefix(tmp_path, recorder):
    results, _ = bench(recorder.url, "-w", tmp_path / "a.ttft")
    records, sweep = results["requests"], results["summary"]["sweep"]
    assert [r["asked_prompt_tokens"] for r in records] == [512] * 20 + [2048] * 20 + [8192] * 20
    assert all(abs(r["prompt_tokens"] - r["asked_prompt_tokens"]) <= 1 for r in records)
    assert {(r["side"], r["outcome"], r["model"]) for r in records} == {("client", "ok", "first")}
    assert len({text.split()[0] for text in texts_of(recorder, records)}) == 60
    assert {body["max_tokens"] for _, _, body, _ in recorder.seen} == {1}
    medians = [
        statistics.median_low(r["ttft_ms"] for r in records[i : i + 20]) for i in (0, 20, 40)
    ]
    assert [length["median_ttft_ms"] for length in sweep] == medians
    assert [length["growth"] for length in sweep[::2]] == [
        None,
        pytest.approx(medians[2] / medians[1], abs=0.001),
    ]
    assert ttft.report(tmp_path / "a.ttft") == results
    table = ttft.run("report", tmp_path / "a.ttft", "-q").stdout
    assert "for 4.00x the tokens" in table
    assert "CPU: unknown" in table
    assert "warm-up: 2 requests" in table


def test_a_seed_repeats_the_prompts_and_a_prefix_is_shared_if_asked(recorder):
    def prompts(*options):
        results, _ = bench(recorder.url, "--prompt-tokens", 311, "--requests", 5, *options)
        return texts_of(recorder, results["requests"])

    assert prompts("--seed", 7) == prompts("--seed", 7) != prompts("--seed", 8)
    assert not set(prompts()) & set(prompts())
    words = [text.split() for text in prompts("--shared-prefix", 150)]
    assert [len(set(each)) for each in zip(*words, strict=True)][:51] == [1] * 50 + [5]


@pytest.mark.parametrize(
    ("tail", "options", "path"),
    [
        ("", [], "/v1/chat/completions"),
        ("/v1/", ["--api", "completions"], "/v1/completions"),
        ("/gate/v1/completions?key=1", [], "/gate/v1/completions?key=1"),
        ("/v1/chat/completions", ["--api", "messages"], "/v1/messages"),
    ],
)
def test_each_api_and_spelling_of_its_url(tmp_path, recorder, tail, options, path):
    extra = ["--extra-body", '{"top_k": 3, "max_tokens": null}', "-H", "X-Team: a"]
    env = {**os.environ, "TTFT_API_KEY": "a-secret", "OPENAI_API_KEY": "another"}
    url = recorder.url.removeprefix("http://") + tail
    capture = tmp_path / "a.ttft"
    results, log = bench(url, *SHORT, "--requests", 2, *options, *extra, "-w", capture, env=env)
    assert [(r["outcome"], r["prompt_tokens"]) for r in results["requests"]] == [("ok", 32)] * 2
    seen_path, headers, body, _ = recorder.seen[-1]
    assert (seen_path, "/v1/models" in recorder.listed) == (path, True)
    assert (headers["Authorization"], headers["X-Team"]) == ("Bearer a-secret", "a")
    assert ("messages" in body, body["top_k"]) == ("prompt" not in body, 3)
    assert ("max_tokens" in body, "Anthropic-Version" in headers) == (False, "messages" in path)
    assert not any(word in json.dumps(results) + log for word in ("a-secret", "key=1"))


@pytest.mark.parametrize(
    "spell",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: f"[{text.strip().replace(chr(10), ',')}]".encode(),
    ],
    ids=["plain", "bom-crlf", "utf16-gzip", "list"],
)
def test_prompts_from_a_file(tmp_path, recorder, spell):
    lines = ["één", {"prompt": "b", "max_tokens": 9}, {"messages": [{"content": "c d"}]}, "fail"]
    path = tmp_path / "prompts.jsonl"
    path.write_bytes(spell("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)))
    results, log = bench(recorder.url, "--prompts", path, env={"TTFT_API_KEY": "a-secret"})
    assert texts_of(recorder, results["requests"]) == ["één", "b", "c d", "fail"]
    assert [body["max_tokens"] for _, _, body, _ in recorder.seen[-4:]] == [1, 9, 1, 1]
    assert [record["outcome"] for record in results["requests"]] == ["ok"] * 3 + ["error"]
    assert "status 400: too long? for Bearer ********: ; check" in log


TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"maximum": 1.50}}}]


def send_lines(tmp_path, recorder, lines, *options):
    """Gives the bodies that were sent for them, the records and the log."""
    (tmp_path / "prompts").write_text("".join(json.dumps(line) + "\n" for line in lines))
    results, log = bench(recorder.url, "--prompts", tmp_path / "prompts", *options)
    return [body for _, _, body, _ in recorder.seen[-len(lines) :]], results["requests"], log


def test_the_rest_of_a_prompts_line_is_sent_as_written(tmp_path, recorder):
    messages = [{"role": "user", "content": "a\ufeffb"}]
    lines = [
        {"messages": messages, "tools": TOOLS, "max_completion_tokens": 12, "seed": 2**62 + 1},
        {"messages": messages, "max_tokens": None, "model": "second", "stream": True, "n": 1},
        {"messages": None, "text": "a\ufeffb", "stop": ["\n"], "top_k": 1},
    ]
    usual = {"model": "first", "messages": messages, "stream": True, "top_k": 5}
    usual["stream_options"] = {"include_usage": True}
    bodies, records, _ = send_lines(tmp_path, recorder, lines, "--extra-body", '{"top_k": 5}')
    assert bodies == [
        usual | lines[0],
        usual | lines[1] | {"max_tokens": 1},
        usual | {"max_tokens": 1, "stop": ["\n"]},
    ]
    assert [record["model"] for record in records] == ["first", "second", "first"]


def test_the_model_option_replaces_a_lines_model_and_says_so(tmp_path, recorder):
    lines = ["a", {"prompt": [1, 2], "model": "saved"}, {"prompt": "c", "model": "saved"}]
    bodies, _, log = send_lines(tmp_path, recorder, lines, "--model", "own", "--api", "completions")
    assert [body["prompt"] for body in bodies] == ["a", [1, 2], "c"]
    assert {body["model"] for body in bodies} == {"own"}
    assert (log.count("--model replaces"), "at line 2;" in log) == (1, True)


def test_a_limit_in_the_extra_body_is_the_only_limit(tmp_path, recorder):
    lines, options = (
        ["a", {"prompt": "b", "max_tokens": 3}],
        ["--extra-body", '{"max_completion_tokens": 7}'],
    )
    for body in send_lines(tmp_path, recorder, lines, *options)[0]:
        assert (body["max_completion_tokens"], "max_tokens" in body) == (7, False)
    bodies, _, _ = send_lines(tmp_path, recorder, lines, *options, "--api", "completions")
    assert [body["max_tokens"] for body in bodies] == [1, 3]


def test_a_line_that_is_not_a_stream_is_sent_as_one_with_a_warning(tmp_path, recorder):
    lines = [{"prompt": "a", "stream": None}, *[{"prompt": "b", "stream": False}] * 2]
    bodies, _, log = send_lines(tmp_path, recorder, lines)
    assert [body["stream"] for body in bodies] == [True] * 3
    assert (log.count('"stream": false'), "false at line 2;" in log) == (1, True)


def test_a_list_of_lengths_that_could_be_one_number_is_sent_with_a_warning(recorder):
    results, log = bench(recorder.url, "--prompt-tokens", "8,128", "--requests", 1)
    assert [record["asked_prompt_tokens"] for record in results["requests"]] == [8, 128]
    assert "for one, write 8128" in log


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'"a"\n{"prompt": "b", "max_tokens": "12"}', '"max_tokens": "12" at line 2'),
        (b'{"prompt": "b", "max_completion_tokens": 1.5}', '_tokens": 1.5 at line 1'),
        (b'{"prompt": "b", "max_tokens": 0}', '"max_tokens": 0 at line 1'),
        (b'\n{"prompt": "b", "max_new_tokens": 9}', '"max_new_tokens" at line 2, which this API'),
        (b'{"prompt": ["a", "b"]}', "a list for its prompt at line 1; use --api completions"),
        (b'[\n"a",\n{"question": "b"}\n]', "no prompt at item 2 of the list at line 1"),
        ('"a"\n"café"\n"c"\n'.encode("cp1252"), "not UTF-8 text at line 2"),
        ('"a"\n"b"\n'.encode("utf-16-le"), "not UTF-8 text at line 1"),
        ('"a"\n"b"\n'.encode("utf-32"), "not UTF-16 text at line 1"),
        ('"a"\n\ud800"b"\n'.encode("utf-16", "surrogatepass"), "not UTF-16 text at line 2"),
    ],
)
def test_a_prompt_that_cannot_be_sent_as_written_is_refused(tmp_path, recorder, content, words):
    (tmp_path / "prompts").write_bytes(content)
    result = ttft.run("bench", recorder.url, "--prompts", tmp_path / "prompts")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, words in line, recorder.seen) == (1, True, []), line


@pytest.mark.parametrize(
    ("lengths", "asked", "warns"),
    [
        ("64,128", [64, 128], True),
        ("128,256,512", [128, 256, 512], False),
        ("512,2048", [512, 2048], False),
        ("16, 384", [16, 384], False),
    ],
)
def test_a_list_of_lengths_gets_a_warning_if_it_could_be_one_number(
    recorder, lengths, asked, warns
):
    results, log = bench(recorder.url, "--prompt-tokens", lengths, "--requests", 1)
    assert [record["asked_prompt_tokens"] for record in results["requests"]] == asked
    assert ("taken as two lengths; for one, write 64128" in log) == warns


class Closer(Recorder):
    """Promises to keep each connection, but closes it after one reply, and reads no more."""

    def reply(self, status, body, kind="application/json"):
        self.close_connection = True
        if self.server.ends_body:
            super().reply(status, body, kind)
        else:
            body += b"data: [DONE]\n\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(body), body))
        time.sleep(self.server.closes_after_s)


@pytest.mark.timing
@pytest.mark.parametrize(("after_ms", "words"), [(5, 3), (200, 3), (20, 1_000_000)])
def test_a_server_that_closes_after_each_stream_fails_nothing(tmp_path, recorder, after_ms, words):
    recorder.RequestHandlerClass, recorder.most_tokens = Closer, 10**7
    recorder.ends_body, recorder.closes_after_s = True, after_ms / 1000
    (tmp_path / "prompts").write_text(json.dumps("words " * words))
    options = ["--model", "a", "--warmup", 8, "--requests", 16, "--concurrency", 4]
    results, log = bench(recorder.url, "--prompts", tmp_path / "prompts", *options)
    records = results["requests"]
    assert [record["outcome"] for record in records] == ["ok"] * 16
    assert len(texts_of(recorder, records)) == 16 == len(recorder.seen) - 8 - 1
    assert "requests went out again" in log
    parts = ["backlog", "dns", "connect", "ttft"]
    assert all(
        ttft.microseconds(r, parts) == ttft.microseconds(r, ["planned_ttft"]) for r in records
    )
    if after_ms == 200:
        late = max(records, key=lambda record: record["backlog_ms"])
        assert late["ttft_ms"] < 150 < late["backlog_ms"]


BREAK_THIRD_BODY = """
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
ssize_t send(int fd, const void *data, size_t size, int flags)
{
    static int posts, has_failed;
    if (size > 4 && !memcmp(data, "POST", 4))
        posts++;
    else if (posts == 3 && !has_failed++)
        return errno = EPIPE, -1;
    return sendto(fd, data, size, flags, 0, 0);
}
"""


def test_a_reused_connection_that_breaks_while_a_long_body_is_sent_fails_nothing(tmp_path):
    build = ["cc", "-xc", "-shared", "-fPIC", "-o", tmp_path / "break.so", "-"]
    subprocess.run(build, input=BREAK_THIRD_BODY, text=True, check=True)
    (tmp_path / "prompts").write_text(json.dumps("words " * 50_000))
    options = ["--prompts", tmp_path / "prompts", "--warmup", 0, "--requests", 3]
    how = {"binary": ttft.BINARY, "env": {"LD_PRELOAD": str(tmp_path / "break.so")}}
    with paced.serve(tmp_path, 5, 1) as running:
        results, log = bench(f"127.0.0.1:{running.port}", *options, **how)
    assert [record["outcome"] for record in results["requests"]] == ["ok"] * 3
    assert "1 of 3 requests went out again" in log


@pytest.mark.parametrize(("ahead_s", "kept"), [(-600, 2), (600, 0), (20 * 3600, 0)])
def test_a_live_time_of_day_is_ahead_unless_it_has_just_passed(recorder, ahead_s, kept):
    since = time.strftime("%H:%M:%S", time.gmtime(time.time() + ahead_s))
    results, _ = bench(recorder.url, *SHORT, "--requests", 2, "--since", since)
    assert len(results["requests"]) == kept


def test_a_stream_that_is_closed_after_its_last_event_has_not_failed(recorder):
    recorder.RequestHandlerClass, recorder.ends_body, recorder.closes_after_s = Closer, False, 0
    results, log = bench(recorder.url, "--model", "a", *SHORT, "--requests", 3)
    assert [record["outcome"] for record in results["requests"]] == ["ok"] * 3
    assert "failed" not in log


@pytest.mark.timing
def test_a_request_that_the_server_read_and_dropped_makes_two_records(tmp_path, recorder):
    (tmp_path / "prompts").write_text('"hang up"')
    results, log = bench(recorder.url, "--prompts", tmp_path / "prompts", "--requests", 2)
    first, again, _ = results["requests"]
    assert (first["outcome"], about(first["waited_ms"], 200)) == ("error", True)
    assert (again["outcome"], again["ttft_ms"] < 150 < again["planned_ttft_ms"]) == ("ok", True)
    assert texts_of(recorder, [again]) == ["hang up"]
    assert "the prompts will repeat" in log


def test_a_page_that_is_no_stream_leaves_the_last_results_alone(tmp_path, recorder):
    (tmp_path / "out").write_text("the last run's")
    result = ttft.run("bench", f"{recorder.url}/page", "--model", "a", "-o", tmp_path / "out")
    assert (result.returncode, "got no stream" in result.stderr) == (1, True)
    assert (tmp_path / "out").read_text() == "the last run's"


def test_a_run_that_measures_nothing_leaves_the_last_results_alone(tmp_path, recorder):
    recorder.most_tokens = 1000
    (tmp_path / "out").write_text("the last run's\n" * 10_000)
    command = ["bench", recorder.url, "--requests", 1, "-f", "json", "-o", tmp_path / "out"]
    for failing in ["--prompt-tokens", 2000], [*SHORT, "-w", tmp_path / "no/capture"]:
        assert ttft.run(*command, *failing).returncode == 1
        assert (tmp_path / "out").read_text() == "the last run's\n" * 10_000
    assert ttft.run(*command, *SHORT).returncode == 0
    assert json.loads((tmp_path / "out").read_text())["summary"]["requests"] == 1


def test_a_proxy_from_the_environment_is_told_of(recorder):
    url = f"127.0.0.1:{server.free_port()}"
    assert "through the proxy" in bench(url, *SHORT, env={"http_proxy": recorder.url})[1]


def test_a_length_that_is_refused_costs_only_itself(recorder):
    recorder.most_tokens = 1000
    results, log = bench(recorder.url, "--prompt-tokens", "2000,100", "--requests", 3, code=1)
    assert [record["asked_prompt_tokens"] for record in results["requests"]] == [100] * 3
    assert "a prompt of 2000 tokens failed" in log


def test_a_server_that_counts_no_tokens(recorder):
    results, log = bench(recorder.url, *SHORT, "--extra-body", '{"stream_options": null}')
    assert {len(text.split()) for text in texts_of(recorder, results["requests"])} == {32}
    assert "a word is taken for a token" in log


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ([], 2, "takes one URL"),
        (["ftp://127.0.0.1"], 2, "not an HTTP URL"),
        (["URL", "--rate", "0"], 2, "--rate cannot be"),
        (["URL", "--rate", "1", "--concurrency", "2"], 2, "give one of them"),
        (["URL", "--prompt-tokens", "5,,6"], 2, "--prompt-tokens cannot be"),
        (["URL", "--prompt-tokens", "2,048"], 2, "write 2048 for one length"),
        (["URL", "--prompt-tokens", "512,8,192"], 2, "write 8192 for one length"),
        (["URL", "--prompt-tokens", "16,384"], 2, "or '16, 384' for two"),
        (["URL", "--prompt-tokens", "100,000"], 2, "write 100000 for one length"),
        (["URL", "--prompt-tokens", "2.048"], 2, "--prompt-tokens cannot be"),
        (["URL", "--extra-body", '{"user": "caf\udce9"}'], 2, "not a JSON object in UTF-8"),
        (["URL", "--requests", "1,000"], 2, "--requests cannot be"),
        (["URL", "--rate", "1,5"], 2, "--rate cannot be"),
        (["URL", "--timeout", "1,5s"], 2, "--timeout cannot be"),
        (["URL", "--cacert", "FILE", "-w", "FILE"], 2, "would overwrite"),
        (["URL", "--shared-prefix", "512"], 2, "give a shorter prefix"),
        (["URL", "--api-key=secret"], 2, "'--api-key' is not an option"),
        (["URL", "--api", "grpc"], 2, "no API 'grpc'"),
        (["URL", "-H", "a secret"], 2, "'Name: value'"),
        (["URL", "--extra-body", "[1]"], 2, "not a JSON object"),
        (["URL", "--prompts", "FILE", "-o", "FILE"], 2, "would overwrite"),
        (["URL", "--prompts", "FILE"], 1, "no prompt at line 3"),
        (["URL", "--prompts", "/nonexistent"], 1, "cannot read"),
        (["URL"], 1, "that the server is up"),
    ],
)
def test_each_mistake_gets_one_line(tmp_path, arguments, code, words):
    (tmp_path / "file").write_text('"a"\n\n{"question": "b"}\n')
    names = {"URL": f"127.0.0.1:{server.free_port()}", "FILE": tmp_path / "file"}
    result = ttft.run("bench", *(names.get(each, each) for each in arguments))
    (line,) = result.stderr.splitlines()
    assert (result.returncode, words in line, "; " in line) == (code, True, True), line


@pytest.mark.timing
def test_the_pace_of_a_long_reply(tmp_path):
    with paced.serve(tmp_path, 600, 25) as running:
        url = f"127.0.0.1:{running.port}"
        results, _ = bench(url, *SHORT, "--requests", 1, "--max-tokens", 200)
    (record,) = results["requests"]
    assert about(record["ttft_ms"], 600)
    assert record["tpot_ms"] == pytest.approx(25, abs=0.3)
    assert record["total_ms"] == pytest.approx(5575, abs=60)
    assert (record["output_tokens"], "tpot_ms" in record["estimated"]) == (200, False)


@pytest.mark.timing
def test_a_closed_loop_keeps_its_concurrency(tmp_path):
    with paced.serve(tmp_path, 100, 1) as running:
        results, _ = bench(
            f"127.0.0.1:{running.port}", *SHORT, "--requests", 80, "--concurrency", 16
        )
    assert 13 < results["summary"]["workload"]["mean_concurrency"] <= 16
    assert sum(record["connect_ms"] is not None for record in results["requests"]) == 15


@pytest.mark.timing
def test_an_open_loop_does_not_wait_for_a_slow_server(tmp_path):
    with paced.serve(tmp_path, 700, 1) as running:
        options = ["--requests", 200, "--rate", 200, "--seed", 1]
        bench(f"127.0.0.1:{running.port}", *SHORT, *options)
        log = server.wait_for(lambda: len(log := running.truth()) > 200 and log, "its log")
    arrivals = sorted(entry["arrival"] for entry in log)[-200:]
    gaps = [after - before for before, after in itertools.pairwise(arrivals)]
    assert 0.004 < statistics.mean(gaps) < 0.0065
    assert statistics.stdev(gaps) > 0.7 * statistics.mean(gaps)


@contextlib.contextmanager
def started(url, *options, **how):
    command = [ttft.SANITIZED, "bench", url, *map(str, [*SHORT, *options]), "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **how) as process:
        yield process, process.stdout.readline()


@pytest.mark.timing
def test_its_own_stall_is_backlog_and_is_owned_up_to(tmp_path):
    options = ["--requests", 100, "--rate", 100]
    with (
        paced.serve(tmp_path, 5, 1) as running,
        started(f"127.0.0.1:{running.port}", *options, stderr=subprocess.PIPE) as (process, _),
    ):
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.4)
        process.send_signal(signal.SIGCONT)
        records = [json.loads(line) for line in process.stdout]
        assert "could not keep up" in process.stderr.read()
    late = max(records, key=lambda record: record["backlog_ms"])
    assert (late["backlog_ms"] > 300, late["ttft_ms"] < 200) == (True, True)
    parts = ["backlog", "dns", "connect", "tls", "ttft"]
    assert ttft.microseconds(late, parts) == ttft.microseconds(late, ["planned_ttft"])


@pytest.mark.timing
def test_a_token_that_waited_for_bench_has_an_estimated_ttft(tmp_path):
    with (
        paced.serve(tmp_path, 200, 1) as running,
        started(f"127.0.0.1:{running.port}", "--requests", 2) as (process, _),
    ):
        time.sleep(0.05)  # so that the second request has been sent
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.6)
        process.send_signal(signal.SIGCONT)
        record = json.loads(process.stdout.readline())
    assert (record["ttft_ms"] > 500, "ttft_ms" in record["estimated"]) == (True, True)


@pytest.mark.timing
def test_an_interrupt_keeps_what_was_measured_and_a_terminal_gets_a_bar(tmp_path):
    terminal, its_end = pty.openpty()
    with (
        paced.serve(tmp_path, 300, 1) as running,
        started(f"127.0.0.1:{running.port}", stderr=its_end) as (process, first),
    ):
        time.sleep(0.15)
        process.send_signal(signal.SIGINT)
        outcomes = [json.loads(line)["outcome"] for line in [first, *process.stdout]]
    assert (process.returncode, outcomes[0], outcomes[-1]) == (0, "ok", "unfinished")
    assert b"] 1/20 measuring" in os.read(terminal, 1 << 16)


@pytest.mark.timing
def test_https_parts_off_the_handshake(tmp_path):
    with (
        paced.serve(tmp_path, 20, 1) as running,
        nginx.proxy(tmp_path, running.port, tls=True) as proxy,
    ):
        url, options = f"https://127.0.0.1:{proxy.port}", [*SHORT, "--concurrency", 4]
        assert "--cacert" in ttft.run("bench", url).stderr
        assert bench(url, *options, "--insecure")[0]["summary"]["outcomes"]["ok"] == 20
        records = bench(url, *options, "--cacert", proxy.certificate)[0]["requests"]
    fresh = [record for record in records if record["tls_ms"]]
    assert len(fresh) == 3
    assert all(None not in (record["dns_ms"], record["connect_ms"]) for record in fresh)
    assert about(statistics.median(record["ttft_ms"] for record in records), 20)


@pytest.mark.timing
def test_a_timeout_is_an_error_with_its_wait(tmp_path):
    with paced.serve(tmp_path, 10, 100) as running:
        options = ["--requests", 1, "--max-tokens", 50, "--timeout", "300ms"]
        results, log = bench(f"127.0.0.1:{running.port}", *SHORT, *options, code=1)
    assert (results["requests"][0]["outcome"], "raise --timeout" in log) == ("error", True)
    assert about(results["requests"][0]["total_ms"], 300)
