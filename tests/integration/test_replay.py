"""ttft bench --replay, on a server that keeps every prompt."""

import gzip
import http.server
import json
import threading

import pytest

from support import replay, ttft
from support.server import TESTS

DATA = TESTS / "data"
# Each request's timestamp, input_length, output_length and hash_ids, and the tokens that it shares.
ROWS = [
    (1000, 1100, 3, [0, 1, 2], 0),
    (1000, 30, 1, [3], 0),
    (1040, 1500, 9, [0, 1, 4], 1024),
    (1100, 1200, 2, [0, 1, 2], 1100),
    (1130, 1300, 2, [0, 1, 2], 1200),
    (1150, 1024, 4, [5, 1], 0),
    (1200, 600, 5, [0, 6], 512),
]
KEYS = ["timestamp", "input_length", "output_length", "hash_ids"]
LINES = [json.dumps(dict(zip(KEYS, row[:4], strict=True))) for row in ROWS]


class Keeper(http.server.BaseHTTPRequestHandler):
    """A word is one token, and a chat's template adds 11. Without ignore_eos a reply has one."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply(200, '{"data": [{"id": "tiny"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body.get("prompt") or "template " * 11 + body["messages"][0]["content"]
        if isinstance(prompt, str):
            prompt = prompt.split()
        elif max(prompt) >= self.server.vocabulary:
            return self.reply(400, '{"message": "no such token"}')
        if len(prompt) > self.server.context:
            return self.reply(400, '{"message": "too long"}')
        self.server.prompts[self.headers["X-Request-Id"]] = prompt
        made = body["max_tokens"] if body.get("ignore_eos") else 1
        if made == self.server.held_length:
            assert self.server.release.wait(30)
        elif made == self.server.releasing_length:
            self.server.release.set()
        usage = {"prompt_tokens": len(prompt), "completion_tokens": made}
        event = {"choices": [{"text": "a", "finish_reason": "length"}], "usage": usage}
        return self.reply(200, f"data: {json.dumps(event)}\n\n", "text/event-stream")


def common_prefix(a, b):
    size = min(len(a), len(b))
    return next((at for at in range(size) if a[at] != b[at]), size)


class KeeperServer(http.server.ThreadingHTTPServer):
    request_queue_size = 128
    vocabulary, context = 32000, 100_000
    held_length = releasing_length = None

    def sent(self, records):
        return [self.prompts[record["request_id"]] for record in records]

    def shared(self, records):
        """For each record, its longest common prefix with a request that bench sent before it."""
        in_order = sorted(self.prompts, key=lambda id_: int(id_.split("-")[-1]))
        prompts = [self.prompts[id_] for id_ in in_order]
        return [
            max(common_prefix(prompts[at], other) for other in prompts[:at])
            for at in (in_order.index(record["request_id"]) for record in records)
        ]


@pytest.fixture
def keeper():
    with KeeperServer(("127.0.0.1", 0), Keeper) as running:
        running.prompts, running.release = {}, threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "trace.jsonl").write_text("\n".join(LINES) + "\n")
    return tmp_path / "trace.jsonl"


def lengths(records):
    return [(record["prompt_tokens"], record["output_tokens"]) for record in records]


def captured(*paths):
    return sorted(ttft.report(*paths)["requests"], key=lambda record: record["start_time"])


@pytest.mark.parametrize("vocabulary", [32000, 259])
def test_a_trace_is_sent_with_its_lengths_prefixes_and_times(tmp_path, keeper, trace, vocabulary):
    keeper.vocabulary = vocabulary
    records, log = replay.run(keeper.url, trace, "--load", 2, "-w", tmp_path / "a.ttft")
    assert lengths(records) == [row[1:3] for row in ROWS]
    assert keeper.shared(records) == [row[4] for row in ROWS]
    assert replay.planned_ms(records) == pytest.approx([(r[0] - 1000) / 2 for r in ROWS], abs=0.1)
    assert (max(keeper.sent(records)[0]) > 259) == (vocabulary > 259)
    assert "7 requests over 0.1 s: 6754 prompt tokens, 3836 of them in shared prefixes" in log
    assert "differed" not in log
    report = ttft.report(tmp_path / "a.ttft")
    assert report["runs"][0]["bench"]["rate"] == pytest.approx(60)
    assert report["summary"]["sweep"] == []
    assert "(replayed, 60 asked)" in ttft.run("report", tmp_path / "a.ttft").stdout


def test_a_request_does_not_wait_for_an_earlier_reply(keeper, trace):
    keeper.held_length, keeper.releasing_length = ROWS[0][2], ROWS[-1][2]
    records, _ = replay.run(keeper.url, trace, "--load", 10)
    assert [record["outcome"] for record in records] == ["ok"] * len(ROWS)


def test_two_replays_share_nothing_unless_the_seed_is_repeated(keeper, trace):
    def starts(*options):
        records, _ = replay.run(keeper.url, trace, "--load", 1000, *options)
        return {tuple(prompt[:4]) for prompt in keeper.sent(records)}

    assert not starts() & starts()
    assert not starts("--seed", 7) & starts("--seed", 8)
    assert starts("--seed", 7) == starts("--seed", 7, "--warmup", 0)


def test_requests_takes_the_first_to_arrive(keeper, trace):
    trace.write_text("\n".join(reversed(LINES[1:])))
    records, _ = replay.run(keeper.url, trace, "--requests", 2)
    assert lengths(records) == [row[1:3] for row in ROWS[1:3]]


@pytest.mark.parametrize("how", ["asked", "refused"])
def test_words_stand_in_for_token_ids(keeper, trace, how):
    keeper.vocabulary = 0
    options = ["--api", "chat"] if how == "asked" else []
    records, log = replay.run(keeper.url, trace, "--load", 1000, *options)
    assert lengths(records) == [row[1:3] for row in ROWS]
    assert [n for n in keeper.shared(records) if n > 20] == [row[4] for row in ROWS if row[4]]
    assert ("refuses token ids" in log) == (how == "refused")


def test_lengths_that_the_server_did_not_keep_are_reported(keeper, trace):
    keeper.context = 1400
    trace.write_text(trace.read_text().replace('"input_length": 30', '"input_length": 5'))
    options = ["--api", "chat", "--extra-body", '{"ignore_eos": null}']
    records, log = replay.run(keeper.url, trace, "--load", 1000, *options)
    assert [record["outcome"] for record in records].count("error") == 1
    assert "1 of 7 prompts differed from the recorded length, by up to 7 tokens" in log
    assert "5 of 7 replies differed from the recorded length, by up to 4 tokens" in log
    assert "too long; check the server's context length" in log


def test_a_capture_is_sent_with_its_lengths_cached_tokens_and_times(keeper):
    """This server had cached a prefix before the capture began."""
    path = DATA / "clients/vllm-errors.ttft"
    served = [record for record in captured(path) if record["outcome"] == "ok"]
    records, log = replay.run(keeper.url, path, "--load", 50)
    assert lengths(records) == lengths(served)
    assert keeper.shared(records) == [record["cached_tokens"] for record in served]
    times = [time / 50 for time in replay.arrivals_ms(served)]
    assert replay.planned_ms(records) == pytest.approx(times, abs=0.1)
    assert "left out 11 of 16 records: 11 that failed before a token" in log
    assert "puts them in the cache first" in log


def test_the_pieces_of_a_rotated_capture_are_one_workload(keeper):
    pieces = sorted(DATA.glob("format-1-piece-*.ttft"), reverse=True)
    served = [r for r in captured(*pieces) if r["output_tokens"] and r["prompt_tokens"]]
    records, log = replay.run(keeper.url, *pieces, "--load", 1000)
    assert lengths(records) == lengths(served)
    assert "merged" not in log
    result = ttft.run("bench", "--replay", *pieces, keeper.url, "--load", 1000)
    assert f"replaying {len(served)} requests" in result.stderr


def test_the_captures_of_several_servers_are_merged(keeper):
    paths = [DATA / "format-1-trtllm.ttft", DATA / "format-1-sglang.ttft"]
    records, log = replay.run(keeper.url, paths[0], "--replay", paths[1], "--load", 1000)
    assert lengths(records) == lengths(captured(*paths))
    assert "2 captures are merged" in log
    assert "that time is skipped" in log


def test_a_replays_own_capture_can_be_replayed_from_a_pipe(tmp_path, keeper, trace):
    first, _ = replay.run(keeper.url, trace, "--load", 1000, "-w", tmp_path / "a.ttft")
    with (tmp_path / "a.ttft").open("rb") as capture:
        second, log = replay.run(keeper.url, "-", stdin=capture)
    assert sorted(lengths(second)) == sorted(lengths(first))
    assert "for 7 requests, the cached tokens are unknown" in log


def as_floats(line):
    return json.dumps(json.loads(line, parse_int=float))


def in_unix_time(line):
    return line.replace('"timestamp": ', '"timestamp": 175000000')


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(("\r\n\r\n".join(LINES)).encode("utf-8-sig"), id="windows"),
        pytest.param("\n".join(LINES).encode("utf-16"), id="utf-16"),
        pytest.param(gzip.compress("\n".join(LINES).encode()), id="gzip"),
        pytest.param(f"[{','.join(LINES)}]".encode(), id="list"),
        pytest.param("\n".join(LINES[:1:-1] + LINES[:2]).encode(), id="unsorted"),
        pytest.param("\n".join(map(as_floats, LINES)).encode(), id="floats"),
        pytest.param("\n".join(map(in_unix_time, LINES)).encode(), id="unix-time"),
    ],
)
def test_a_trace_can_be_written_in_other_ways(keeper, trace, content):
    trace.write_bytes(content)
    records, _ = replay.run(keeper.url, trace, "--load", 10)
    assert lengths(records) == [row[1:3] for row in ROWS]
    assert keeper.shared(records) == [row[4] for row in ROWS]
    assert replay.planned_ms(records)[-1] == pytest.approx(20, abs=0.1)


def line_with(**members):
    return json.dumps({"timestamp": 1001, "input_length": 600, "output_length": 2, **members})


def test_a_traces_incomplete_lines_are_counted(keeper, trace):
    lines = [line_with(input_length=0), line_with(output_length=None), line_with(output_length=0)]
    trace.write_text("\n".join([*lines, line_with(input_length=2000, hash_ids=[1])]))
    records, log = replay.run(keeper.url, trace)
    assert lengths(records) == [(600, 1), (2000, 2)]
    assert "2 requests with an empty prompt or a null length; those are left out" in log
    assert "1 request with no output" in log
    assert '1 request with fewer "hash_ids" than blocks' in log


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"input_length": 5}', 'has no "timestamp" at line 3'),
        ('{"timestamp": 1, "input_length": 5}', 'has no "output_length" at line 3'),
        (line_with(timestamp="12:00"), 'has "timestamp": "12:00" at line 3'),
        (line_with(timestamp=1.75e15), "at line 3; give a number of milliseconds"),
        (line_with(input_length=-1), 'has "input_length": -1 at line 3'),
        (line_with(output_length=2.5), 'has "output_length": 2.5 at line 3'),
        (line_with(hash_ids="1 2"), 'has "hash_ids": "1 2" at line 3'),
        (line_with(hash_ids=[1, None]), 'has null among its "hash_ids" at line 3'),
        (line_with(hash_ids=[2**100]), "at line 3; give whole numbers of up to 64 bits"),
        (line_with(hash_ids=[1, 2, 3]), 'has 3 "hash_ids" for 600 tokens at line 3'),
        ("timestamp,input_length", "is not whole JSON at line 3"),
    ],
)
def test_a_bad_line_stops_bench_before_it_sends(keeper, trace, line, message):
    trace.write_text(f"{LINES[0]}\n\n{line}\n{LINES[1]}\n")
    _, log = replay.run(keeper.url, trace, code=1)
    assert log.startswith(f"ttft: {trace} ")
    assert message in log
    assert not keeper.prompts


def test_input_that_cannot_be_replayed_is_refused(tmp_path, keeper, trace):
    assert "cannot read" in replay.run(keeper.url, tmp_path / "missing", code=1)[1]
    assert "a trace goes alone" in replay.run(keeper.url, DATA / "format-1.ttft", trace, code=1)[1]
    trace.write_text(f"{LINES[0]}\n{line_with(timestamp=1e10)}")
    assert "would take 116 days" in replay.run(keeper.url, trace, code=1)[1]
    trace.write_text(line_with(input_length=0))
    assert "has no request" in replay.run(keeper.url, trace, code=1)[1]
    assert not keeper.prompts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rate 5", "leave out --rate"),
        ("--concurrency 2", "leave out --concurrency"),
        ("--prompt-tokens 9", "leave out --prompt-tokens"),
        ("--shared-prefix 0", "leave out --shared-prefix"),
        ("--max-tokens 1", "leave out --max-tokens"),
        ("--prompts other", "leave out --prompts"),
        ('--extra-body {"max_tokens":5}', 'leave "max_tokens" out of --extra-body'),
        ("--load 0", "--load cannot be '0'"),
        ("--load 1,5", "--load cannot be '1,5'"),
        ("-w trace.jsonl", "-w would overwrite the input"),
        ("trace.jsonl", "is given twice"),
        ("missing.ttft", "two of its arguments are not files"),
    ],
)
def test_options_that_conflict_with_a_replay_are_refused(tmp_path, keeper, trace, options, message):
    assert message in replay.run(keeper.url, trace, *options.split(), code=2, cwd=tmp_path)[1]
    assert not keeper.prompts


def test_load_needs_a_replay_and_a_replay_needs_a_url(keeper, trace):
    for arguments, message in [
        ([keeper.url, "--load", 2], "add --replay FILE"),
        (["--replay", trace], "bench takes one URL"),
    ]:
        result = ttft.run("bench", *arguments)
        assert (result.returncode, message in result.stderr) == (2, True), result.stderr
