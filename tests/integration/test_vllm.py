"""Real vLLM, with the worker of tests/fakes/engine_plugin. --engines says which releases."""

import json
import random
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import client, gpu_truth, replay, truth, ttft
from support import vllm as real
from support.server import TESTS, WITH_GPU, Setup, read_jsonl, wait_for

CURRENT, OLD = "vllm", "vllm-0.10.2"
FULL = pytest.mark.full


ASYNC, SYNC = Setup(CURRENT), Setup(CURRENT, "--no-async-scheduling")
OLD_SYNC, OLD_ASYNC = Setup(OLD), Setup(OLD, "--async-scheduling")
BETWEEN = [Setup("vllm-0.19.1"), Setup("vllm-0.31.0")]
# vLLM ignores this key in a file, and runs async.
IGNORED_CONFIG = Setup(CURRENT, f"--config {TESTS}/data/vllm/not-async.yaml")
ALL_SETUPS = [ASYNC, SYNC, OLD_SYNC, OLD_ASYNC, *BETWEEN, IGNORED_CONFIG]


def with_gpu(setup, flags=""):
    return Setup(setup.release, f"{setup.flags} {flags}".strip(), WITH_GPU)


def on(*setups, marks=()):
    parameters = [pytest.param(setup, id=str(setup), marks=marks) for setup in setups]
    return pytest.mark.parametrize("vllm", parameters, indirect=True)


@pytest.fixture(scope="module")
def vllm(request, _bpf, tmp_path_factory):
    """Data parallelism opens a wildcard listener, so that server gets a network of its own."""
    setup, folder = request.param, tmp_path_factory.mktemp("vllm")
    with real.with_sleeping_worker(
        setup.release,
        folder,
        *setup.flags.split(),
        env=dict(setup.env),
        own_network="--data-parallel-size" in setup.flags,
    ) as server:
        server.setup = setup
        client.ask_all(server, client.mixed_requests(16), 8)  # the first ones import modules
        yield server


def settled_truth(server, records):
    def complete():
        marks = truth.true_marks(log := server.truth())
        return all("sampled" in marks.get(r["engine_request_id"], {}) for r in records) and log

    return wait_for(complete, "the worker's log")


def trace_load(folder, server, requests, in_flight=32, options=()):
    with ttft.Trace(folder, server.pid, *options) as trace:
        replies = client.ask_all(server, requests, in_flight)
        if options:
            trace.await_records(len(requests))  # and so the step that may follow the last
    records = trace.records
    assert sorted(r["response_id"] for r in records) == sorted(reply.id for reply in replies)
    for record in records:
        assert (record["outcome"], record["join"]) == ("ok", "exact")
        assert record["response_id"] in record["engine_request_id"]
    return trace


def is_async(setup):
    return setup not in (SYNC, OLD_SYNC)


def varied_requests(count):
    """Every second one has an X-Request-Id, and every fifth asks for two choices."""

    def vary(index):
        headers = {"X-Request-Id": f"mine-{client.letters(8)}"} if index % 2 else None
        return {"headers": headers, "n": 1 if index % 5 else 2}

    return client.mixed_requests(count, vary=vary)


@pytest.mark.timing
@on(*ALL_SETUPS)
def test_every_request_is_joined_and_split(tmp_path, vllm):
    trace = trace_load(tmp_path, vllm, varied_requests(200))
    truth.check_marks(trace.records, settled_truth(vllm, trace.records))
    assert {(r["unattributed_ms"], r["unsplit_reason"]) for r in trace.records} == {(0, None)}
    # Only those that end before the engine has shown its mode are estimates.
    in_order_given = read_jsonl(trace.output)
    assert not any("queue_ms" in record["estimated"] for record in in_order_given[10:])
    mode = "async" if is_async(vllm.setup) else "sync"
    assert f", {mode} scheduling)" in trace.log.splitlines()[0]
    assert not trace.warnings
    run = ttft.report(trace.capture)["runs"][0]
    assert (run["scheduling"], run["scheduling_observed"]) == (mode, True)
    assert run["settings"]["max-num-seqs"] == {"value": 16, "source": "given"}
    assert run["settings"]["max-num-batched-tokens"] == {"value": 512, "source": "given"}
    cost = ttft.report(trace.capture, "--quiet")["cost_model"]
    assert cost["prompt_tokens_per_s"] == pytest.approx(10_000, rel=0.15)


@pytest.mark.timing
@on(*ALL_SETUPS, marks=FULL)
def test_marks_are_right_to_the_millisecond(tmp_path, vllm):
    records = trace_load(tmp_path, vllm, varied_requests(400)).records
    errors = truth.errors_ms(records, settled_truth(vllm, records))
    p95 = {name: round(truth.percentile(values, 95), 2) for name, values in errors.items()}
    print(f"\n{vllm.setup}: error at p95, in ms: {p95}")
    assert {len(values) for values in errors.values()} == {400}
    assert max(p95.values()) <= (1.5 if is_async(vllm.setup) else 1.0)


@pytest.mark.timing
@on(ASYNC, SYNC, OLD_SYNC, OLD_ASYNC, marks=FULL)
def test_ttft_is_what_the_client_felt_to_the_millisecond(tmp_path, vllm):
    with ttft.Trace(tmp_path, vllm.pid) as trace:
        replies = [client.ask(vllm, client.chat_request()) for _ in range(100)]
    gaps = [abs(a.ttft_ms - b["ttft_ms"]) for a, b in zip(replies, trace.records, strict=True)]
    print(f"\n{vllm.setup}: median gap to the client: {statistics.median(gaps):.2f} ms")
    assert statistics.median(gaps) <= 1


def check_gpu_time(folder, server, least_share=0.99):
    alone = [client.chat_request(size) for size in (20, 400, 1400)]
    # The worker goes through the alphabet, so these stop as a real model does: unforeseen.
    stopping = [
        client.chat_request(size, max_tokens=40, stop_token_ids=[3 + ord("h"), 3 + ord("u")])
        for size in [30, 100, 45, 60] * 10
    ]
    stopping[2] = client.chat_request(600, max_tokens=40, stop_token_ids=[3 + ord("h")])
    for requests, in_flight in [
        (alone, 1),
        (stopping[:20], 1),
        (stopping[20:], 3),
        (client.mixed_requests(200), 32),
    ]:
        before = len(server.truth())
        trace = trace_load(folder, server, requests, in_flight, ["--gpu=5m"])
        log = settled_truth(server, trace.records)[before:]
        whole = [record for record in trace.records if ttft.is_whole(record)]
        assert len(whole) >= least_share * len(requests)
        share, mark = gpu_truth.check_records(whole, log)
        if len(whole) == len(requests):
            gpu_truth.check_conservation(trace, log)
        if requests is alone and server.setup.release == CURRENT:
            assert not any(name.startswith("gpu_") for r in whole for name in r["estimated"])
        print(f"\n{server.setup}: {len(whole)} whole; {share:.2f}% and {mark:.3f} ms at the worst")
    truth.check_marks(trace.records, server.truth())


@pytest.mark.timing
@on(with_gpu(ASYNC, "-tp 2"))
def test_gpu_time_completes_every_request(tmp_path, vllm):
    """On a noisy machine a step can go unpaired, which leaves a null. The full tests want 99%."""
    check_gpu_time(tmp_path, vllm, least_share=0.85)


@pytest.mark.timing
@on(
    with_gpu(ASYNC),
    with_gpu(SYNC),
    with_gpu(SYNC, "-tp 2"),
    with_gpu(ASYNC, "--api-server-count 2 --data-parallel-size 2"),
    with_gpu(OLD_SYNC),
    with_gpu(OLD_ASYNC, "-tp 2"),
    marks=FULL,
)
def test_gpu_time_in_other_shapes_of_server(tmp_path, vllm):
    check_gpu_time(tmp_path, vllm)


def completion(prompt, **fields):
    document = {"model": "tiny", "prompt": prompt, "stream": True, "max_tokens": 3, **fields}
    return client.post("/v1/completions", document)


@pytest.mark.timing
@on(ASYNC, SYNC, OLD_SYNC, OLD_ASYNC, *BETWEEN)
def test_each_kind_of_request(tmp_path, vllm):
    long, message = client.letters(1400), [{"role": "user", "content": client.letters(20)}]
    streamed = {"model": "tiny", "stream": True}
    cases = [
        (client.chat_request(long), {"prompt_tokens": 1400, "cached_tokens": 0}),
        (client.chat_request(long), {"cached_tokens": 1392, "finish_reason": "length"}),
        (client.chat_request(n=3), {"prompt_tokens": 20, "output_tokens": 12}),
        (completion([client.letters(30), "abc"], n=2), {"prompt_tokens": 33, "output_tokens": 12}),
        (client.chat_request(headers={"X-Request-Id": "r-1"}), {"response_id": "chatcmpl-r-1"}),
        (client.chat_request(stream=False), {"stream": False, "postprocess_ms": None}),
        (
            client.post("/v1/responses", {**streamed, "input": "hello", "max_output_tokens": 16}),
            {"output_tokens": 16},
        ),
    ]
    if vllm.setup.release == CURRENT:
        request = client.post("/v1/messages", {**streamed, "messages": message, "max_tokens": 5})
        cases.append((request, {"output_tokens": 5, "finish_reason": "max_tokens"}))
    with ttft.Trace(tmp_path, vllm.pid) as trace:
        for request, _ in cases:
            assert client.ask(vllm, request).status == 200
    for record, (_, expected) in zip(trace.records, cases, strict=True):
        expected = {"outcome": "ok", "join": "exact", "unattributed_ms": 0, **expected}
        assert {name: record[name] for name in expected} == expected
    truth.check_marks(trace.records, settled_truth(vllm, trace.records))
    chunked, cached = trace.records[:2]
    assert chunked["prefill_ms"] > 160 > cached["prefill_ms"]


@pytest.mark.timing
@on(ASYNC, SYNC, OLD_SYNC, OLD_ASYNC, *BETWEEN)
def test_requests_that_end_badly(tmp_path, vllm):
    with ttft.Trace(tmp_path, vllm.pid) as trace:
        client.abandon(vllm, client.chat_request(12000), 0.7)
        client.abandon(vllm, client.chat_request(max_tokens=2000), 0.7)
        assert client.ask(vllm, client.chat_request(20000)).status == 400
        client.ask(vllm, client.chat_request(26, stop=["a"]))  # the first token is "a"
        trace.await_records(4)
    in_prefill, in_decode, too_long, stopped = trace.records
    assert (in_prefill["outcome"], in_prefill["join"]) == ("abandoned", "inferred")
    assert (in_prefill["prompt_tokens"], in_prefill["ttft_ms"]) == (12000, None)
    assert truth.about(in_prefill["waited_ms"], 700)
    assert (in_decode["outcome"], in_decode["join"]) == ("abandoned", "exact")
    assert in_decode["ttft_ms"] < in_decode["total_ms"]
    assert (too_long["outcome"], too_long["http_status"], too_long["join"]) == ("error", 400, None)
    assert (stopped["outcome"], stopped["ttft_ms"], stopped["join"]) == ("no_token", None, "exact")


@pytest.mark.timing
@on(ASYNC, OLD_SYNC)
def test_tokens_that_a_stop_string_keeps_back_are_withheld(tmp_path, vllm):
    request = client.chat_request(max_tokens=50, stop=["#" * 41])
    (record,) = trace_load(tmp_path, vllm, [request]).records
    assert truth.about(record["withheld_ms"], 420)
    assert truth.about(record["postprocess_ms"], 0)


@pytest.mark.timing
@on(ASYNC, OLD_SYNC)
def test_attaching_under_load(tmp_path, vllm):
    with vllm.connect() as background:
        background.sendall(client.chat_request(max_tokens=5000))
        time.sleep(0.2)
        records = trace_load(tmp_path, vllm, client.mixed_requests(20), 4).records
    truth.check_marks(records, settled_truth(vllm, records))


@pytest.mark.timing
@on(ASYNC)
def test_real_clients(tmp_path, vllm):
    url = f"http://127.0.0.1:{vllm.port}"
    script = f"""
import openai
for _ in openai.OpenAI(base_url="{url}/v1", api_key="SECRET").chat.completions.create(
    model="tiny", messages=[dict(role="user", content="SECRET")], max_tokens=4, stream=True
): pass"""
    (tmp_path / "body").write_bytes(client.chat_request(2000).split(b"\r\n\r\n")[1])
    curl = f"curl -fsS -o /dev/null --noproxy * {url}{client.CHAT} --json @{tmp_path}/body".split()
    bench = f"bench serve --base-url {url} --model tiny --tokenizer {vllm.log.parent}/model"
    bench += " --dataset-name random --random-input-len 64 --random-output-len 4 --num-prompts 20"
    bench += f" --max-concurrency 1 --save-result --save-detailed --result-filename {tmp_path}/b"
    commands = [
        [real.program(CURRENT, "python"), "-c", script],
        [*curl, "-H", "Expect: 100-continue"],
        [*curl, "-H", "Transfer-Encoding: chunked"],
        [real.program(CURRENT, "vllm"), *bench.split()],
    ]
    with ttft.Trace(tmp_path, vllm.pid) as trace:
        for command in commands:
            env = {**real.ENVIRONMENT, "MOCK_TRUTH": "/dev/null", "PATH": "/usr/bin"}
            subprocess.run(command, check=True, timeout=400, env=env)
    assert len(trace.records) >= 23
    assert b"SECRET" not in trace.all_bytes
    assert {(record["outcome"], record["join"]) for record in trace.records} == {("ok", "exact")}
    theirs = json.loads((tmp_path / "b").read_text())["ttfts"]
    gaps = [a * 1000 - b["ttft_ms"] for a, b in zip(theirs, trace.records[-20:], strict=True)]
    assert 0 < statistics.median(gaps) < 10


@pytest.mark.timing
@on(Setup(CURRENT, "--api-server-count 2 --data-parallel-size 2"), marks=FULL)
def test_several_api_servers_and_data_parallel_ranks(tmp_path, vllm):
    records = trace_load(tmp_path, vllm, client.mixed_requests(200)).records
    log = settled_truth(vllm, records)
    truth.check_marks(records, log)
    marks = truth.true_marks(log)
    assert [r["dp_rank"] for r in records] == [
        marks[r["engine_request_id"]]["dp_rank"] for r in records
    ]
    assert len({r["dp_rank"] for r in records}) == len({r["pid"] for r in records}) == 2


@pytest.mark.timing
@on(
    Setup(OLD, "--api-server-count 2 --data-parallel-size 2"),
    Setup(CURRENT, "-tp 2"),
    Setup(OLD, "-tp 2"),
    marks=FULL,
)
def test_other_shapes_of_server(tmp_path, vllm):
    records = trace_load(tmp_path, vllm, client.mixed_requests(200)).records
    truth.check_marks(records, settled_truth(vllm, records))


@pytest.mark.timing
@on(Setup(CURRENT, env=(("VLLM_USE_RUST_FRONTEND", "1"),)), marks=FULL)
def test_the_rust_front_end(tmp_path, vllm):
    records = trace_load(tmp_path, vllm, client.mixed_requests(200)).records
    # Only the Python front end logs its submissions.
    truth.check_marks(records, settled_truth(vllm, records), ["started", "sampled"])


@pytest.mark.timing
@on(*(Setup(release, "--disable-log-stats") for release in (CURRENT, OLD)), marks=FULL)
def test_without_statistics(tmp_path, vllm):
    trace = trace_load(tmp_path, vllm, client.mixed_requests(60))
    truth.check_marks(trace.records, settled_truth(vllm, trace.records), ["submitted", "sampled"])
    assert "--disable-log-stats" in trace.log


TIGHT = "--max-model-len 2048 --num-gpu-blocks-override 140 --no-enable-prefix-caching"


@on(Setup(CURRENT, TIGHT + " --no-scheduler-reserve-full-isl"), Setup(OLD, TIGHT), marks=FULL)
def test_time_preempted_before_the_first_token_is_queue(tmp_path, vllm):
    requests = [client.chat_request(size, max_tokens=40) for size in [600, 1500, 300, 1900] * 4]
    records = trace_load(tmp_path, vllm, requests, 6).records
    log, restarted = settled_truth(vllm, records), 0
    for record in records:
        mine = [
            (step, member)
            for step in log
            for member in step.get("batch", [])
            if member["id"] == record["engine_request_id"]
        ]
        starts = sum(member["computed"] == 0 for _, member in mine)
        assert record["preemptions"] == starts - 1
        mine = mine[: [member["sampled"] for _, member in mine].index(True) + 1]
        if sum(member["computed"] == 0 for _, member in mine) > 1:
            restarted += 1
            in_steps_ms = sum(step["end"] - step["start"] for step, _ in mine) * 1000
            assert record["prefill_ms"] == pytest.approx(in_steps_ms, rel=0.1)
    assert restarted


def send_conversations(server):
    """Three users of one system prompt, with three turns each, among unrelated requests."""
    rng, system = random.Random(1), client.letters(200)

    def converse(_):
        history = system
        for _ in range(3):
            history += client.letters(rng.randint(40, 300))
            client.ask(server, client.chat_request(history, max_tokens=rng.randint(2, 20)))
            client.ask(server, client.chat_request(rng.randint(16, 900), max_tokens=3))
            time.sleep(rng.uniform(0.2, 0.4))

    client.ask(server, client.chat_request(system + client.letters(90)))
    time.sleep(0.2)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(converse, range(3)))


@pytest.mark.timing
@on(ASYNC)
def test_a_replay_repeats_a_captures_lengths_cache_hits_and_arrivals(tmp_path, vllm):
    with ttft.Trace(tmp_path, vllm.pid) as first:
        send_conversations(vllm)
    assert sum(record["cached_tokens"] >= 192 for record in first.records) == 9
    for _ in range(2):  # the second finds nothing of the first in the cache
        with ttft.Trace(tmp_path, vllm.pid) as second:
            sent, _ = replay.run(f"127.0.0.1:{vllm.port}", first.capture)
        replayed = replay.at_server(second, sent)
        assert replay.counts(replayed) == replay.counts(first.records)
        assert statistics.median(replay.gap_errors_ms(first.records, replayed)) < 5
