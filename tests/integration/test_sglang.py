"""Real SGLang, with the device of tests/fakes/engine_plugin. --engines says which releases."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import causes, client, gpu_truth, step_shares, truth, ttft
from support import sglang as real
from support.server import WITH_GPU, Setup, wait_for
from support.wall_clock import WallClock

METRICS, FULL = "--enable-metrics", pytest.mark.full
MSGPACK = (("SGLANG_USE_PICKLE_IPC", "0"),)
OVERLAP, OLD = Setup("sglang", METRICS, WITH_GPU), Setup("sglang-0.5.10", METRICS, WITH_GPU)
IN_TURN = Setup("sglang", f"{METRICS} --disable-overlap-schedule", WITH_GPU + MSGPACK)
NO_METRICS = Setup("sglang", "", MSGPACK)


def on(*setups, marks=()):
    parameters = [pytest.param(setup, id=str(setup), marks=marks) for setup in setups]
    return pytest.mark.parametrize("real_server", parameters, indirect=True)


@pytest.fixture(scope="module")
def real_server(request, _bpf, tmp_path_factory):
    setup, folder = request.param, tmp_path_factory.mktemp("sglang")
    options = {"env": dict(setup.env), "as_module": setup == NO_METRICS}
    with real.with_sleeping_worker(
        setup.release, folder, *setup.flags.split(), **options
    ) as server:
        server.setup = setup
        client.ask_all(server, client.mixed_requests(16), 8)  # the first ones import modules
        yield server


def trace_load(folder, server, count, *options, vary=lambda index: {}):
    with ttft.Trace(folder, server.pid, *options) as trace:
        replies = client.ask_all(server, client.mixed_requests(count, vary=vary), 32)
        trace.await_records(count)
    assert sorted(r["engine_request_id"] for r in trace.records) == sorted(r.id for r in replies)
    prompts = truth.prompt_tokens(server.truth())
    for record in trace.records:
        assert (record["engine"], record["outcome"], record["join"]) == ("sglang", "ok", "exact")
        computed = record["prompt_tokens"] - record["cached_tokens"]
        assert computed == prompts[record["engine_request_id"]]
        assert "output_tokens" not in record["estimated"]
    return trace


@pytest.mark.timing
@on(OVERLAP, IN_TURN, OLD)
def test_every_request_is_joined_and_split(tmp_path, real_server):
    trace, log = trace_load(tmp_path, real_server, 200), real_server.truth()
    mode = "sync" if real_server.setup == IN_TURN else "async"
    assert trace.log.startswith("ttft: tracing SGLang ")
    assert f", {mode} scheduling)" in trace.log
    assert trace.log.count("ttft:") == 1
    assert {record["unattributed_ms"] for record in trace.records} == {0}
    errors = truth.errors_ms(trace.records, log)
    assert max(truth.percentile(each, 60) for each in errors.values()) < 5
    # A start that is a whole chunk out must be marked.
    for record, error in zip(trace.records, errors["started"], strict=True):
        assert error < 50 or "queue_ms" in record["estimated"]


@pytest.mark.timing
@on(OVERLAP, IN_TURN, OLD)
def test_the_gpu_dates_each_start_and_gives_each_request_its_time(tmp_path, real_server):
    """Every third reply is not streamed, so the channel does not show its steps."""

    def vary(index):
        return {"stream": bool(index % 3)}

    earlier = len(real_server.truth())
    trace = trace_load(tmp_path, real_server, 100, "--gpu", vary=vary)
    records, log = trace.records, real_server.truth()[earlier:]
    truth.check_marks(records, log)
    assert gpu_truth.component_errors_ms(records, log, percent=90)["prefill"] < 1
    assert not any("queue_ms" in record["estimated"] for record in records)
    for errors in step_shares.errors_percent(
        records, step_shares.by_kernels(log, records)
    ).values():
        assert len(errors) == 100
        assert truth.percentile(errors, 50) < 10
    gpu_truth.check_records(records, log)
    gpu_truth.check_conservation(trace, log)


@pytest.mark.timing
@on(OVERLAP, IN_TURN, OLD)
def test_a_lone_requests_gpu_time_is_no_estimate(tmp_path, real_server):
    with ttft.Trace(tmp_path, real_server.pid, "--gpu") as trace:
        time.sleep(0.3)  # ttft must see the GPU idle, to know that no older request is running
        for stream in True, False:
            client.ask(real_server, client.chat_request(300, stream=stream, max_tokens=12))
        trace.await_records(2)
    true_ms = step_shares.by_kernels(real_server.truth(), trace.records)
    for record in trace.records:
        for phase, ms in true_ms[record["engine_request_id"]].items():
            assert record[f"gpu_{phase}_ms"] == pytest.approx(ms, abs=0.01)
            assert f"gpu_{phase}_ms" not in record["estimated"]


@pytest.mark.timing
@on(OVERLAP, IN_TURN, OLD, marks=FULL)
def test_components_are_right_to_the_millisecond(tmp_path, real_server):
    for options in [], ["--gpu"]:
        records = trace_load(tmp_path, real_server, 400, *options).records
        p95 = gpu_truth.component_errors_ms(records, real_server.truth())
        print(f"\n{real_server.setup} {options}: at p95: {p95}")
    assert max(p95.values()) <= 1


@pytest.mark.timing
@on(OVERLAP, marks=FULL)
def test_gpu_records_wait_for_a_request_that_is_reported_late(tmp_path, real_server):
    """It is first told of at its 50th token, and prompts go before decode."""
    others = [client.chat_request(16000, max_tokens=1) for _ in range(7)]
    with ttft.Trace(tmp_path, real_server.pid, "--gpu") as trace, ThreadPoolExecutor(1) as thread:
        thread.submit(client.ask, real_server, client.chat_request(stream=False, max_tokens=49))
        time.sleep(0.1)
        client.ask_all(real_server, others, 7)
    first = trace.records[0]
    assert first["total_ms"] > 11_000
    true_ms = step_shares.by_kernels(real_server.truth(), [first])[first["engine_request_id"]]
    assert first["gpu_decode_ms"] == pytest.approx(true_ms["decode"], rel=0.02)
    truth.check_marks([first], real_server.truth())


@pytest.mark.timing
@on(NO_METRICS)
def test_without_metrics(tmp_path, real_server):
    trace = trace_load(tmp_path, real_server, 100)
    truth.check_marks(trace.records, real_server.truth(), ["submitted", "sampled"])
    assert trace.log.count("start SGLang with --enable-metrics") == 1


@pytest.mark.timing
@on(OVERLAP, NO_METRICS, OLD)
def test_a_reply_that_is_not_streamed(tmp_path, real_server):
    """The channel first tells of it at its 50th token, which is not when the first came."""
    with ttft.Trace(tmp_path, real_server.pid) as trace:
        client.ask(real_server, client.chat_request(stream=False, max_tokens=60))
    record = trace.record
    assert (record["join"], record["output_tokens"]) == ("exact", 60)
    if real_server.setup == NO_METRICS:
        assert (record["ttft_ms"], record["tpot_ms"]) == (None, None)
    else:
        assert 12 <= record["prefill_ms"] <= record["ttft_ms"] < record["total_ms"] - 500
        assert "queue_ms" not in record["estimated"]


@pytest.mark.timing
@on(OVERLAP, IN_TURN)
@pytest.mark.parametrize("tokens", [4, 30], ids=["idle", "busy"])
def test_a_freeze_owns_the_queue_behind_it(tmp_path, real_server, tokens):
    before = causes.steady(1.2, max_tokens=tokens)
    during = causes.steady(2.4, "s", from_s=1.5, gap_s=0.08, max_tokens=tokens)
    freeze = 1.35, causes.freeze(real_server, 2, "scheduler")
    trace = causes.traced(tmp_path, real_server, *before, freeze, *during)
    assert causes.top(trace, "engine_stalled")["occasions"] == 1
    assert {r["cause"] for r in trace.records if r["ttft_ms"] > 1000} == {"engine_stalled"}


@pytest.mark.timing
@on(OVERLAP, NO_METRICS)
@pytest.mark.parametrize(
    ("count", "prompt", "expected"), [(8, 12000, "kv_cache_full"), (28, 100, "engine_saturated")]
)
def test_a_full_cache_is_told_from_a_full_batch(tmp_path, real_server, count, prompt, expected):
    """The server has 16 places, and room for 65,536 tokens."""
    cues = [(0.01 * i, causes.named(f"r{i}", prompt, max_tokens=250)) for i in range(count)]
    causes.top(causes.traced(tmp_path, real_server, *cues), expected)


@pytest.mark.timing
@on(OVERLAP, IN_TURN, NO_METRICS)
def test_steps_that_stream_no_token_are_no_stall(tmp_path, real_server):
    hidden = [
        causes.named("whole", 3000, stream=False, max_tokens=120),
        causes.named("long", 9000),
        causes.named("brief", stream=False, max_tokens=49),
    ]
    cues = causes.steady(1.2, max_tokens=20)
    for index, request in enumerate(hidden):
        at_s = 2 + 2.5 * index
        cues += [(at_s, request), *causes.steady(1.2, f"s{index}-", at_s + 0.3, gap_s=0.4)]
    trace = causes.traced(tmp_path, real_server, *cues)
    assert not {"engine_stalled", "costly_request"} & {r["cause"] for r in trace.records}


@pytest.mark.timing
@on(OVERLAP)
def test_a_first_token_that_may_begin_a_stop_string_is_withheld(tmp_path, real_server):
    """The device counts through the alphabet, from the prompt's length."""
    request = client.chat_request(26, stop=["abcd!"], max_tokens=9)
    with ttft.Trace(tmp_path, real_server.pid) as trace:
        client.ask(real_server, request)
    assert truth.about(trace.record["withheld_ms"], 40)
    assert "tpot_ms" in trace.record["estimated"]


@pytest.mark.timing
@on(OVERLAP)
def test_a_client_that_leaves_a_reply_that_is_not_streamed(tmp_path, real_server):
    with ttft.Trace(tmp_path, real_server.pid) as trace:
        client.abandon(real_server, client.chat_request(stream=False, max_tokens=400), 0.2)
        trace.await_records(1)
    assert (trace.record["outcome"], trace.record["output_tokens"]) == ("abandoned", None)
    wait_for(lambda: real_server.truth()[-1].get("end", 0) < time.monotonic() - 0.5, "quiet")


@pytest.mark.timing
@on(OVERLAP)
def test_its_other_apis_and_a_client_that_leaves(tmp_path, real_server):
    common = {"model": "tiny", "stream": True}
    messages = [{"role": "user", "content": "secret words"}]
    requests = [
        client.post("/generate", {"text": "abc", "stream": True}),
        client.post("/v1/completions", {**common, "prompt": "abc"}),
        client.post("/v1/responses", {**common, "input": "abc", "max_output_tokens": 8}),
        client.post("/v1/messages", {**common, "messages": messages, "max_tokens": 4}),
        client.chat_request(n=2),
    ]
    with ttft.Trace(tmp_path, real_server.pid, binary=ttft.SANITIZED) as trace:
        client.ask_all(real_server, requests, 1)
        assert real_server.healthy()  # it runs a request of its own
        client.abandon(real_server, client.chat_request(9000), 0.3)
        time.sleep(1.5)
    *single, two, left = trace.records
    assert [record["join"] for record in single] == ["exact"] * 3 + ["inferred"]
    truth.check_marks(single, real_server.truth())
    assert (two["outcome"], two["prefill_ms"], two["preprocess_ms"]) == ("ok", None, None)
    assert (left["outcome"], left["prompt_tokens"]) == ("abandoned", 9000)
    assert b"secret" not in trace.all_bytes


@pytest.mark.timing
@pytest.mark.engine("sglang")
@pytest.mark.usefixtures("_bpf")
def test_stamps_are_not_trusted_across_a_step_of_the_wall_clock(tmp_path):
    """The step is small, so that a stamp that it has moved is still plausible."""
    clock, requests = WallClock(tmp_path), [client.chat_request(12000) for _ in range(3)]
    with (
        real.with_sleeping_worker("sglang", tmp_path, METRICS, env=clock.env) as server,
        ttft.Trace(tmp_path, server.pid, prefix=clock.prefix) as trace,
        ThreadPoolExecutor(1) as thread,
    ):
        client.ask(server, requests[0])
        steps = len(server.truth())
        asking = thread.submit(client.ask, server, requests[1])
        wait_for(lambda: any("batch" in entry for entry in server.truth()[steps:]), "its prefill")
        clock.set_ahead(-0.2)
        asking.result()
        client.ask(server, requests[2])
    before, across, after = trace.records
    assert (across["engine_wait_ms"], across["prefill_ms"]) == (None, None)
    assert across["unattributed_ms"] > 1200
    for record in before, after:
        assert (record["prefill_ms"] > 1100, record["unattributed_ms"]) == (True, 0)


@pytest.mark.timing
@on(
    Setup("sglang", f"{METRICS} --tokenizer-worker-num 2"),
    Setup("sglang", f"{METRICS} --dp-size 2", MSGPACK),
    Setup("sglang", f"{METRICS} --tp-size 2"),
    marks=FULL,
)
def test_other_shapes_of_server(tmp_path, real_server):
    records, log = trace_load(tmp_path, real_server, 100).records, real_server.truth()
    assert truth.percentile(truth.errors_ms(records, log)["sampled"], 80) < 5
    marks = truth.true_marks(log)
    assert all(r["dp_rank"] == marks[r["engine_request_id"]]["dp_rank"] for r in records)
    assert {record["unattributed_ms"] for record in records} == {0}
